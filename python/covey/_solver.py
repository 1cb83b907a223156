from __future__ import annotations

import os
import threading
import time
import warnings
from array import array
from collections.abc import Iterable, Iterator
from typing import SupportsIndex

from ._library import EFFORT, FOLDER, CallLimits, CoveyError, Effort, Handle, SignalWatch, library

Literals = Iterable[SupportsIndex]

_STATUS = {10: True, 20: False, 0: None}
_HAS_TROUBLE = 1


def _numbers(given: Literals) -> array[int]:
    try:
        return array("i", given)  # type: ignore[arg-type]
    except OverflowError:
        raise CoveyError("a variable is above the limit of 268435455") from None


def _literals(given: Literals) -> array[int]:
    literals = _numbers(given)
    if 0 in literals:
        raise ValueError("0 is no literal: variables count from 1, and a clause has no 0 at its end")
    return literals


class Solver:
    """An incremental solver. Only `interrupt` and `clear_interrupt` return while another thread solves."""

    def __init__(
        self,
        *,
        bootstrap_with: Iterable[Literals] | None = None,
        threads: int | None = None,
        timeout: float | None = None,
        grid: bool | None = None,
        program: str | os.PathLike[str] | None = None,
        with_proof: bool = False,
        use_timer: bool = False,
    ) -> None:
        """`timeout` is in seconds, for each call. `grid` is by default whether COVEY_GRID is 1."""
        if (threads is not None and threads < 1) or (timeout is not None and not timeout > 0):
            raise ValueError("threads and timeout must be above 0, or None")
        if program is None and "COVEY_PROGRAM" not in os.environ and (FOLDER / "covey").is_file():
            program = FOLDER / "covey"
        path = None if program is None else os.fsencode(program)
        address = library.covey_open(threads or 0, -1 if grid is None else grid, with_proof, path)
        self._handle: Handle | None = Handle(address)
        # A signal handler may call in during a search. The library then refuses what it cannot do.
        self._lock = threading.RLock()
        self._has_proof, self._use_timer = with_proof, use_timer
        self._plain = CallLimits(seconds=timeout or 0)
        self._limited = CallLimits(seconds=timeout or 0, obeys_interrupt=True)
        self._watch_signals()
        # The library gets new clauses all at once, since each call into it is dear.
        self._pending = array("i")
        self._clauses = 0
        self._status: bool | None = None
        self._assumed = array("i")
        self._answer: list[int] | None = None
        self._seconds = self._all_seconds = 0.0
        if bootstrap_with is not None:
            self.append_formula(bootstrap_with)

    def add_clause(self, clause: Literals, no_return: bool = True) -> bool | None:
        """With `no_return=False`, returns `False` if unit propagation now refutes the formula."""
        literals = _literals(clause)
        literals.append(0)
        self._pending += literals
        self._clauses += 1
        return None if no_return else self.propagate()[0]

    def append_formula(self, formula: Iterable[Literals], no_return: bool = True) -> bool | None:
        """Adds a list of clauses, or PySAT's `CNF`."""
        if getattr(formula, "atmosts", None):
            raise ValueError("Covey takes no cardinality constraints: encode them with pysat.card")
        for clause in formula:
            self.add_clause(clause)
        return None if no_return else self.propagate()[0]

    def supports_atmost(self) -> bool:
        return False

    def solve(self, assumptions: Literals = ()) -> bool | None:
        """Returns whether a model makes all the assumptions true, or `None` after the timeout."""
        return self._solve(assumptions, self._plain)

    def solve_limited(self, assumptions: Literals = (), expect_interrupt: bool = False) -> bool | None:
        """As `solve`, but also returns `None` at a budget, and after `interrupt`."""
        return self._solve(assumptions, self._limited)

    def conf_budget(self, budget: int = -1) -> None:
        """Limits the conflicts of each later `solve_limited`. 0 and -1 are no limit."""
        self._limited.conflicts = budget

    def prop_budget(self, budget: int = -1) -> None:
        """Limits the propagations of each later `solve_limited`. 0 and -1 are no limit."""
        self._limited.propagations = budget

    def interrupt(self) -> None:
        """Stops a `solve_limited` that runs on another thread, and later ones until `clear_interrupt`."""
        handle = self._handle
        library.covey_interrupt(handle and handle.address, True)

    def clear_interrupt(self) -> None:
        handle = self._handle
        library.covey_interrupt(handle and handle.address, False)

    def set_phases(self, literals: Literals = ()) -> None:
        """Makes the solver try these literals before their negations."""
        preferred = _literals(literals)
        with self._lock:
            handle, _ = self._flush()
            if not library.covey_prefer(handle.address, *preferred.buffer_info()):
                raise handle.error()

    def propagate(self, assumptions: Literals = (), phase_saving: int = 0) -> tuple[bool, list[int]]:
        """Returns whether unit propagation finds no conflict, and then what the assumptions add to it."""
        assumed = _literals(assumptions)
        with self._lock:
            handle, _ = self._flush()
            implied = handle.literals(library.covey_propagate(handle.address, *assumed.buffer_info()))
        return (False, []) if implied == [0] else (True, implied)

    def get_status(self) -> bool | None:
        """What the last `solve` returned."""
        return self._status

    def get_model(self) -> list[int] | None:
        """A literal for each variable in turn, if the last `solve` returned `True`."""
        return self._copy_answer() if self._status else None

    def get_core(self) -> list[int] | None:
        """Assumptions that no model makes all true, if the last `solve` returned `False`. Fewer may do."""
        return self._copy_answer() if self._status is False else None

    def get_proof(self) -> list[str] | None:
        """The lines of a DRUP proof of all that was derived so far, if the solver has `with_proof`."""
        if not self._has_proof:
            return None
        with self._lock:
            handle = self._open_handle()
            literals = handle.literals(library.covey_proof(handle.address))
        return "".join(f"{literal} " if literal else "0\n" for literal in literals).splitlines()

    def enum_models(self, assumptions: Literals = (), projection: Literals = ()) -> Iterator[list[int]]:
        """Yields each model, or only the variables of `projection`, and adds a clause against that."""
        assumed = list(assumptions)
        kept = [abs(it) for it in _literals(projection)]
        while self.solve(assumed):
            model = self.get_model() or []
            if kept:
                model = [model[it - 1] if it <= len(model) else -it for it in kept]
            self.add_clause([-literal for literal in model])
            yield model
        if self._status is None:
            raise CoveyError("the timeout passed, so there may be more models")

    def accum_stats(self) -> dict[str, int]:
        """The work of the calling thread, over all calls."""
        effort = Effort()
        with self._lock:
            handle = self._open_handle()
            if not library.covey_effort(handle.address, effort):
                raise handle.error()
        return dict(zip(EFFORT, effort))

    def time(self) -> float:
        """The process's CPU time in the last call, if the solver has `use_timer`."""
        return self._seconds

    def time_accum(self) -> float:
        return self._all_seconds

    def nof_vars(self) -> int:
        with self._lock:
            return self._flush()[1]

    def nof_clauses(self) -> int:
        return self._clauses

    def delete(self) -> None:
        """Frees the solver, and ends its threads and its job on the grid."""
        with self._lock:
            self._handle = None

    def __enter__(self) -> Solver:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def _solve(self, assumptions: Literals, limits: CallLimits) -> bool | None:
        # The library looks for a 0 far sooner than Python does.
        assumed = _numbers(assumptions)
        with self._lock:
            self._status = self._answer = None
            handle = self._flush()[0] if self._pending else self._open_handle()
            start = time.process_time() if self._use_timer else 0.0
            code = library.covey_solve(handle.address, *assumed.buffer_info(), limits)
            if self._use_timer:
                self._seconds = time.process_time() - start
                self._all_seconds += self._seconds
            if self._signals.raised:
                raised = self._signals.raised.pop()
                self._watch_signals()
                raise raised
            if code < 0:
                _literals(assumed)
                raise handle.error()
            self._status, self._assumed = _STATUS[code & ~_HAS_TROUBLE], assumed
            if code & _HAS_TROUBLE:
                warnings.warn(library.covey_trouble(handle.address).decode(), RuntimeWarning, stacklevel=3)
        return self._status

    def _watch_signals(self) -> None:
        self._signals = SignalWatch()
        self._plain.handle_signals = self._limited.handle_signals = self._signals.callback

    def _open_handle(self) -> Handle:
        if self._handle is None:
            raise CoveyError("the solver has been deleted")
        return self._handle

    def _flush(self) -> tuple[Handle, int]:
        """Gives the library the new clauses. Also returns the highest variable."""
        handle = self._open_handle()
        # The library's next call may change what it says of the last one.
        self._fetch_answer()
        pending = self._pending
        try:
            self._pending = array("i")
            variables: int = library.covey_add(handle.address, *pending.buffer_info())
            if variables < 0:
                raise handle.error()
        except BaseException:
            # Ctrl-C must lose no clause. One that is added twice does no harm.
            self._pending = pending + self._pending
            raise
        return handle, variables

    def _fetch_answer(self) -> list[int]:
        if self._answer is None and self._status is not None:
            handle = self._open_handle()
            if self._status:
                self._answer = handle.literals(library.covey_model(handle.address))
            else:
                self._answer = handle.literals(
                    library.covey_core(handle.address, *self._assumed.buffer_info())
                )
        return self._answer or []

    def _copy_answer(self) -> list[int]:
        with self._lock:
            return self._fetch_answer().copy()
