"""One run of `make bench-incremental`: calls.py SOLVER WORK.

SOLVER is `covey` or one of PySAT's names. WORK is a kind of easy calls, or a WCNF file for RC2. It prints the
seconds, and a result that does not depend on the solver.
"""

from __future__ import annotations

import itertools
import random
import sys
import time
from collections.abc import Callable
from typing import Any

from pysat.examples.rc2 import RC2
from pysat.formula import WCNF
from pysat.solvers import Solver

from covey import register_with_pysat

RNG = random.Random(1)


def random_lists(variables: int, size: int, count: int) -> list[list[int]]:
    return [[RNG.randint(1, variables) * RNG.choice([1, -1]) for _ in range(size)] for _ in range(count)]


def assumptions(name: str) -> Callable[[], int]:
    clauses, calls = random_lists(500, 3, 1250), random_lists(500, 60, 10_000)

    def answer(solver: Any, assumed: list[int]) -> bool:
        has_model = bool(solver.solve(assumed))
        solver.get_model() if has_model else solver.get_core()
        return has_model

    def run() -> int:
        with Solver(name, bootstrap_with=clauses) as solver:
            return sum(answer(solver, assumed) for assumed in calls)

    return run


def subsets(name: str) -> Callable[[], int]:
    formulas = [random_lists(40, 3, 300) for _ in range(30)]

    def shrink(clauses: list[list[int]]) -> int:
        kept = list(range(41, 341))
        with Solver(name, bootstrap_with=[[*it, -selector] for it, selector in zip(clauses, kept)]) as solver:
            for selector in kept.copy():
                others = [it for it in kept if it != selector]
                kept = kept if solver.solve(others) else others
        return len(kept)

    return lambda: sum(map(shrink, formulas))


def models(name: str) -> Callable[[], int]:
    clauses = random_lists(200, 3, 500)

    def run() -> int:
        with Solver(name, bootstrap_with=clauses) as solver:
            return sum(1 for _ in itertools.islice(solver.enum_models(), 10_000))

    return run


def maxsat(name: str, file: str) -> Callable[[], int | None]:
    formula = WCNF(from_file=file)

    def run() -> int | None:
        with RC2(formula, solver=name) as rc2:
            return None if rc2.compute() is None else int(rc2.cost)

    return run


def main(name: str, work: str) -> None:
    register_with_pysat()
    kinds = {"assumptions": assumptions, "subsets": subsets, "models": models}
    run = kinds[work](name) if work in kinds else maxsat(name, work)
    start = time.perf_counter()
    result = run()
    print(time.perf_counter() - start, result)


if __name__ == "__main__":
    main(*sys.argv[1:])
