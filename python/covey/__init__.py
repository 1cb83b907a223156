"""Covey's incremental SAT solver, with the methods that PySAT users know, and its grid as an executor.

An easy call of the solver runs in the calling thread. A call that lasts gains the other cores, and on request
the grid.
"""

from ._executor import Executor, RemoteError
from ._library import CoveyError
from ._pysat import register_with_pysat
from ._solver import Solver


def register_with_joblib() -> None:
    """Adds the backend "covey", which takes the arguments of `Executor`."""
    from ._joblib import register

    register()


__all__ = ["CoveyError", "Executor", "RemoteError", "Solver", "register_with_joblib", "register_with_pysat"]
