"""The functions of libcovey. Each releases the GIL while it runs."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
EFFORT = ("restarts", "conflicts", "decisions", "propagations")

_SignalHandler = ctypes.CFUNCTYPE(c_int)


class CoveyError(RuntimeError):
    """The solver refused a call, or cannot go on."""


class CallLimits(ctypes.Structure):
    _fields_ = (
        ("conflicts", c_int64),
        ("propagations", c_int64),
        ("seconds", c_double),
        ("obeys_interrupt", c_bool),
        ("handle_signals", _SignalHandler),
    )


Effort = c_uint64 * len(EFFORT)
_ARRAY = (c_void_p, c_size_t)
_LITERALS = POINTER(c_int64)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "covey_open": (c_void_p, c_size_t, c_int, c_bool, c_char_p),
    "ipasir_release": (None, c_void_p),
    "covey_add": (c_int, c_void_p, *_ARRAY),
    "covey_prefer": (c_bool, c_void_p, *_ARRAY),
    "covey_solve": (c_int, c_void_p, *_ARRAY, POINTER(CallLimits)),
    "covey_interrupt": (None, c_void_p, c_bool),
    "covey_model": (_LITERALS, c_void_p),
    "covey_core": (_LITERALS, c_void_p, *_ARRAY),
    "covey_propagate": (_LITERALS, c_void_p, *_ARRAY),
    "covey_proof": (_LITERALS, c_void_p),
    "covey_effort": (c_bool, c_void_p, Effort),
    "covey_error": (c_char_p, c_void_p),
    "covey_trouble": (c_char_p, c_void_p),
}

library = ctypes.CDLL(os.fspath(FOLDER / "libcovey.so"))
for _name, (_result, *_arguments) in _SIGNATURES.items():
    _function = getattr(library, _name)
    _function.restype, _function.argtypes = _result, _arguments


class Handle:
    """Owns one of the library's solvers."""

    def __init__(self, address: int | None) -> None:
        # At the interpreter's end, the module's names may be gone before this object.
        self.address, self._release = address, library.ipasir_release
        if not address:
            raise MemoryError("there is no memory for a solver")

    def __del__(self) -> None:
        self._release(self.address)

    def error(self) -> CoveyError:
        return CoveyError((library.covey_error(self.address) or b"the solver is in use").decode())

    def literals(self, given: Any) -> list[int]:
        """Takes the result of a function that gives literals."""
        if not given:
            raise self.error()
        literals: list[int] = given[1 : 1 + given[0]]
        return literals


class SignalWatch:
    """Lets signal handlers run during a search, and keeps what one of them raises, such as KeyboardInterrupt.

    ctypes would print and drop an exception that left a callback. One may be raised at a function's
    first instruction, so the callback resumes a generator that is inside its `try` already.
    """

    def __init__(self) -> None:
        self.raised: list[BaseException] = []
        watching = _watch(self.raised)
        next(watching)
        self.callback = _SignalHandler(watching.__next__)


def _watch(raised: list[BaseException]) -> Iterator[int]:
    try:
        yield 0
        while True:
            yield 0
    except GeneratorExit:
        return
    except BaseException as error:
        raised.append(error)
    while True:
        yield 1
