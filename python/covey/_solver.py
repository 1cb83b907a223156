from __future__ import annotations

import json
import operator
import os
import subprocess
from collections.abc import Iterable, Iterator
from typing import SupportsIndex

_JSON_VERSION = 1
# Linux passes no argument above 128 KiB.
_LITERALS_PER_ARGUMENT = 5000
# A job's answer is read at once, and a program may make very many.
_KEEP_JOBS = "--ttl=1h"


class CoveyError(RuntimeError):
    """The program could not be run, or it refused the call."""


def _literals(given: Iterable[SupportsIndex]) -> list[int]:
    literals = [int(operator.index(literal)) for literal in given]
    if 0 in literals:
        raise ValueError("0 is no literal: variables count from 1, and a clause has no 0 at its end")
    return literals


class Solver:
    """A list of clauses. It is not incremental: each `solve` starts from nothing."""

    def __init__(
        self,
        *,
        bootstrap_with: Iterable[Iterable[SupportsIndex]] | None = None,
        threads: int | None = None,
        timeout: float | None = None,
        grid: bool | None = None,
        program: str | os.PathLike[str] = "covey",
    ) -> None:
        """`timeout` is in seconds, for each call. `grid` is by default whether COVEY_GRID is 1."""
        if grid is None:
            grid = os.environ.get("COVEY_GRID", "").lower() in ("1", "true", "yes")
        self._command = [os.fspath(program), "solve", "-", "--json"]
        if grid:
            self._command += ["--grid", "--attached", _KEEP_JOBS]
        elif threads is not None:
            self._command.append(f"--threads={threads}")
        if timeout is not None:
            self._command.append(f"--timeout={timeout}")
        self._lines: list[str] = []
        self._variables = 0
        self._status: bool | None = None
        self._model: list[int] | None = None
        self._core: list[int] | None = None
        if bootstrap_with is not None:
            self.append_formula(bootstrap_with)

    def add_clause(self, clause: Iterable[SupportsIndex]) -> None:
        literals = _literals(clause)
        self._declare(literals)
        self._lines.append(" ".join(map(str, [*literals, "0\n"])))

    def append_formula(self, formula: Iterable[Iterable[SupportsIndex]]) -> None:
        """Adds a list of clauses, or PySAT's `CNF`."""
        if getattr(formula, "atmosts", None):
            raise ValueError("Covey takes no cardinality constraints: encode them with pysat.card")
        for clause in formula:
            self.add_clause(clause)

    def solve(self, assumptions: Iterable[SupportsIndex] = ()) -> bool | None:
        """Returns whether a model makes all the assumptions true, or `None` after the timeout."""
        assumed = _literals(assumptions)
        self._declare(assumed)
        self._status = self._model = self._core = None
        starts = range(0, len(assumed), _LITERALS_PER_ARGUMENT)
        flags = ["--assume=" + ",".join(map(str, assumed[at : at + _LITERALS_PER_ARGUMENT])) for at in starts]
        # The search ends with this process, however that ends.
        flags.append(f"--parent={os.getpid()}")
        text = "".join([f"p cnf {self._variables} {len(self._lines)}\n", *self._lines])
        try:
            ran = subprocess.run(self._command + flags, input=text.encode(), capture_output=True, check=False)
        except OSError as error:
            raise CoveyError(f"cannot run {self._command[0]}; put it on PATH, or pass program=") from error
        if ran.returncode not in (0, 10, 20):
            said = ran.stderr.decode(errors="replace").strip().removeprefix("error: ")
            raise CoveyError(said or f"covey ended with {ran.returncode}")
        answer = json.loads(ran.stdout)
        if answer["version"] != _JSON_VERSION:
            raise CoveyError("covey is newer than this package: install the one that came with it")
        self._status = {"SAT": True, "UNSAT": False}.get(answer["result"])
        self._model = answer["model"]
        if self._status is False:
            self._core = answer["core"] or []
        return self._status

    def get_status(self) -> bool | None:
        """What the last `solve` returned."""
        return self._status

    def get_model(self) -> list[int] | None:
        """A literal for each variable in turn, if the last `solve` returned `True`."""
        return None if self._model is None else list(self._model)

    def get_core(self) -> list[int] | None:
        """Assumptions that no model makes all true, if the last `solve` returned `False`. Fewer may do."""
        return None if self._core is None else list(self._core)

    def enum_models(self, assumptions: Iterable[SupportsIndex] = ()) -> Iterator[list[int]]:
        """Yields each model, and adds a clause against it, as PySAT does."""
        assumed = list(assumptions)
        while self.solve(assumed):
            model = self.get_model() or []
            self.add_clause(-literal for literal in model)
            yield model
        if self._status is None:
            raise CoveyError("the timeout passed, so there may be more models")

    def nof_vars(self) -> int:
        return self._variables

    def nof_clauses(self) -> int:
        return len(self._lines)

    def delete(self) -> None:
        """Does nothing, since no process outlives a call."""

    def __enter__(self) -> Solver:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def _declare(self, literals: list[int]) -> None:
        self._variables = max([self._variables, *map(abs, literals)])
