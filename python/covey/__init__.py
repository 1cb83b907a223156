"""Covey's SAT solver, with the methods that PySAT users know.

Calls are not incremental. Each `solve` starts the program `covey` on all the clauses, and nothing that it
learns is kept for the next. So it suits a few hard calls, and not thousands of easy ones.
"""

from ._solver import CoveyError, Solver

__all__ = ["CoveyError", "Solver"]
