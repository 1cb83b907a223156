import random

import pysat.formula
import pysat.solvers
import pytest

from covey import CoveyError, Solver


def random_literals(rng, variables, count):
    return [rng.randint(1, variables) * rng.choice([1, -1]) for _ in range(count)]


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
    assert Solver().solve() and not Solver(bootstrap_with=[[]]).solve()


def test_a_core_is_found_among_very_many_assumptions():
    solver = Solver(bootstrap_with=[[-7, -39_000]])
    assert solver.solve(range(1, 40_000)) is False
    assert solver.get_core() == [7, 39_000]


def test_a_timeout_gives_none():
    rng = random.Random(1)
    solver = Solver(bootstrap_with=[random_literals(rng, 1500, 3) for _ in range(7500)], timeout=0.2)
    assert (solver.solve(), solver.get_model(), solver.get_core()) == (None, None, None)


def test_slips_are_named():
    with pytest.raises(ValueError, match="0 is no literal"):
        Solver().add_clause([1, 0])
    with pytest.raises(TypeError):
        Solver().add_clause("1 2")
    with pytest.raises(CoveyError, match="put it on PATH"):
        Solver(program="no-such-covey").solve()
    with pytest.raises(CoveyError, match="above the limit"):
        Solver(bootstrap_with=[[2**40]]).solve()
