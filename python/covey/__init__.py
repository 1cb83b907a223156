"""Covey's incremental SAT solver, with the methods that PySAT users know.

An easy call runs in the calling thread. A call that lasts gains the other cores, and on request the grid.
"""

from ._library import CoveyError
from ._pysat import register_with_pysat
from ._solver import Solver

__all__ = ["CoveyError", "Solver", "register_with_pysat"]
