import os
import random
import signal
import subprocess
import sys
import threading

import pysat.formula
import pysat.solvers
import pytest
from pysat.examples.genhard import PHP
from pysat.examples.musx import MUSX
from pysat.examples.rc2 import RC2, RC2Stratified

from covey import CoveyError, Solver, register_with_pysat


def random_literals(rng, variables, count):
    return [rng.randint(1, variables) * rng.choice([1, -1]) for _ in range(count)]


def endless(**arguments):
    rng = random.Random(1)
    return Solver(bootstrap_with=[random_literals(rng, 1500, 3) for _ in range(7500)], **arguments)


def test_it_agrees_with_pysat_and_its_cores_are_unsatisfiable():
    rng = random.Random(1)
    models = smaller_cores = 0
    for _ in range(30):
        variables = rng.randint(10, 60)
        with Solver(threads=rng.randint(1, 2)) as ours, pysat.solvers.Solver() as theirs:
            clauses = []
            for _ in range(10):
                for _ in range(variables * 2 // 5):
                    clauses.append(random_literals(rng, variables, 3))
                    ours.add_clause(clauses[-1])
                    theirs.add_clause(clauses[-1])
                # Some are repeated, contradict each other, or are in no clause.
                assumed = random_literals(rng, variables + 2, rng.randint(0, 12))
                assert ours.solve(assumptions=assumed) is theirs.solve(assumptions=assumed)
                _, implied = ours.propagate(assumed[:2])
                assert not any(theirs.solve([*assumed[:2], -literal]) for literal in implied)
                model, core = ours.get_model(), ours.get_core()
                if ours.get_status():
                    assert core is None and [abs(it) for it in model] == list(range(1, ours.nof_vars() + 1))
                    assert set(assumed) <= set(model) and all(set(it) & set(model) for it in clauses)
                    models += 1
                else:
                    assert model is None and set(core) <= set(assumed) and not theirs.solve(assumptions=core)
                    smaller_cores += 0 < len(core) < len(set(assumed))
    assert models > 75 and smaller_cores > 75


def test_it_takes_pysats_formulas_and_enumerates_models():
    solver = Solver(bootstrap_with=pysat.formula.CNF(from_clauses=[[1, 2], [-1, -2]]))
    assert sorted(solver.enum_models()) == [[-1, 2], [1, -2]]
    solver = Solver(bootstrap_with=[[1, 2, 3]])
    assert sorted(solver.enum_models([1], projection=[2])) == [[-2], [2]]
    assert Solver().solve() and not Solver(bootstrap_with=[[]]).solve()


def test_a_core_is_found_among_very_many_assumptions_and_with_a_far_variable():
    solver = Solver(bootstrap_with=[[-7, -39_000], [-7, -200_000_000]])
    assert solver.solve(range(1, 40_000)) is False and solver.get_core() == [7, 39_000]
    assert solver.solve([200_000_000, 3, 7]) is False and solver.get_core() == [200_000_000, 7]


def test_phases_choose_the_model_and_propagation_leaves_out_what_always_holds():
    solver = Solver(bootstrap_with=[[4], [-1, 2], [-2, 3], [-5, 6], [-5, -6]])
    assert (solver.propagate([1]), solver.propagate([5])) == ((True, [1, 2, 3]), (False, []))
    for model in [-1, 2, 3, 4, -5, 6], [-1, -2, -3, 4, -5, -6]:
        solver.set_phases(model)
        assert solver.solve() and solver.get_model() == model
    assert solver.add_clause([-4], no_return=False) is False


def test_a_timeout_and_each_budget_give_none():
    solver = endless(timeout=0.2)
    assert (solver.solve(), solver.get_model(), solver.get_core()) == (None, None, None)
    for limit, counted in (Solver.conf_budget, "conflicts"), (Solver.prop_budget, "propagations"):
        solver = endless()
        limit(solver, 2000)
        assert solver.solve_limited() is None and solver.solve_limited() is None
        assert 4000 <= solver.accum_stats()[counted] < 40_000


def test_another_thread_runs_during_a_search_and_can_interrupt_it():
    solver = endless()
    threading.Timer(0.1, solver.interrupt).start()
    assert solver.solve_limited(expect_interrupt=True) is None
    solver.clear_interrupt()
    solver.conf_budget(500)
    before = solver.accum_stats()["conflicts"]
    assert solver.solve_limited() is None and solver.accum_stats()["conflicts"] >= before + 500


def test_ctrl_c_stops_a_search_and_the_solver_goes_on():
    solver = endless(threads=2)
    for delay in 0.1, 0.8:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
            solver.solve()
    assert solver.solve([1, -1]) is False


def test_a_signal_handler_that_uses_the_searching_solver_gets_an_error_and_loses_no_clause():
    solver = endless()

    def handle(*_):
        solver.add_clause([])
        solver.nof_vars()

    usual = signal.signal(signal.SIGUSR1, handle)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    with pytest.raises(CoveyError, match="in use"):
        solver.solve()
    signal.signal(signal.SIGUSR1, usual)
    assert solver.solve() is False


def test_a_proof_over_several_calls_passes_the_checker(tmp_path):
    formula, solver = PHP(6), Solver(with_proof=True)
    solver.append_formula(formula.clauses[1:])
    assert solver.solve() and solver.solve([1, 7]) is False
    solver.add_clause(formula.clauses[0])
    assert solver.solve() is False and Solver().get_proof() is None
    formula.to_file(tmp_path / "f.cnf")
    (tmp_path / "proof").write_text("\n".join(solver.get_proof()))
    subprocess.run(["covey", "verify", "f.cnf", "--proof", "proof"], cwd=tmp_path, check=True)


def test_pysats_own_maxsat_solver_and_mus_extractor_run_on_it():
    register_with_pysat(threads=2)
    rng, formula = random.Random(1), pysat.formula.WCNF()
    for number in range(160):
        formula.append(
            random_literals(rng, 25, 3 - number % 2), weight=rng.randint(1, 9) if number > 30 else None
        )
    costs = set()
    for name in "covey", "g3":
        for search in RC2, RC2Stratified:
            with search(formula.copy(), solver=name, adapt=True, exhaust=True, minz=True) as rc2:
                assert rc2.compute() and isinstance(rc2.oracle.solver, Solver) == (name == "covey")
                costs.add(rc2.cost)
    assert len(costs) == 1 and costs != {0}
    with MUSX(formula, solver="covey", verbosity=0) as extractor:
        subset = [formula.soft[number - 1] for number in extractor.compute()]
    assert not pysat.solvers.Solver(bootstrap_with=formula.hard + subset).solve()
    assert pysat.solvers.Solver(bootstrap_with=formula.hard + subset[1:]).solve()


def test_it_needs_nothing_on_path_and_says_why_a_grid_does_not_help():
    script = "from covey import Solver; assert Solver(bootstrap_with=[[1]]).solve()"
    subprocess.run([sys.executable, "-I", "-c", script], env={"PATH": ""}, check=True)
    with pytest.warns(RuntimeWarning, match="cannot run no-such-covey") as warned:
        solver = endless(grid=True, program="no-such-covey", timeout=1)
        while not warned:
            assert solver.solve() is None


def test_slips_are_named():
    with pytest.raises(ValueError, match="0 is no literal"):
        Solver().add_clause([1, 0])
    with pytest.raises(ValueError, match="0 is no literal"):
        Solver().solve([1, 0])
    with pytest.raises(ValueError, match="for UNSAT"):
        register_with_pysat(timeout=1)
    with pytest.raises(TypeError):
        Solver().add_clause("1 2")
    for variable in 2**40, 2**30:
        with pytest.raises(CoveyError, match="the limit of 268435455"):
            Solver(bootstrap_with=[[variable]]).solve()
    with Solver() as solver:
        with pytest.raises(CoveyError, match="is no literal"):
            solver.solve([2**30])
        assert solver.solve()
    with pytest.raises(CoveyError, match="deleted"):
        solver.solve()
