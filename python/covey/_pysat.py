"""Lets PySAT's own tools, which choose their solver by a name, run on Covey."""

from __future__ import annotations

from typing import Any

from ._solver import Solver


def register_with_pysat(name: str = "covey", **arguments: Any) -> None:
    """Makes `pysat.solvers.Solver(name=name)` a Covey `Solver` with these further arguments."""
    from pysat.solvers import Solver as Wrapper

    if arguments.get("timeout") is not None:
        raise ValueError("PySAT's tools would take a timeout for UNSAT, so give none")
    make_other = Wrapper.new

    def new(
        self: Any, name_given: str = "m22", bootstrap_with: Any = None, use_timer: bool = False, **more: Any
    ) -> None:
        name_given = more.pop("name", name_given)
        if name_given.lower() != name.lower():
            make_other(self, name_given, bootstrap_with, use_timer, **more)
        elif not self.solver:
            # PySAT's other arguments only tune its own solvers.
            own = {"with_proof": more.get("with_proof", False), **arguments}
            self.solver = Solver(bootstrap_with=bootstrap_with, use_timer=use_timer, **own)

    Wrapper.new = new
