"""A `concurrent.futures` executor whose calls are the tasks of jobs."""

from __future__ import annotations

import concurrent.futures
import hashlib
import os
import pickle
import shutil
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from ._jobs import JobQueue, Result, default_python_env
from ._library import CoveyError

T = TypeVar("T")

MAX_CALLS_IN_JOB = 20_000
# A buffer of this size, such as an array's, is sent once if several calls of a job have it.
SHARED_BYTES = 1 << 16
OWN = "covey-python"


class RemoteError(Exception):
    """The traceback of an exception in a task. It is the cause of the exception that a future raises."""


@dataclass
class Buffer:
    name: str
    data: bytes


@dataclass
class Call:
    future: Future[Any]
    data: bytes
    buffers: list[Buffer]


def settle(future: Future[Any], outcome: bytes) -> None:
    try:
        value, text = pickle.loads(outcome)
    except Exception as error:
        return future.set_exception(error)
    if text is None:
        return future.set_result(value)
    remote = RemoteError(f"\n{text.rstrip()}")
    try:
        raised = pickle.loads(value)
        raised.__cause__ = remote
    except Exception:
        raised = remote
    future.set_exception(raised)


class CallJob:
    def __init__(self, step: dict[str, Any], files: list[dict[str, str]], chunksize: int) -> None:
        self._step, self._files, self._chunksize = step, files, chunksize
        self._tasks: list[list[Future[Any]]] = []

    def write(self, work: list[Call], folder: Path) -> dict[str, Any] | None:
        calls = [call for call in work if call.future.set_running_or_notify_cancel()]
        chunks = [calls[at : at + self._chunksize] for at in range(0, len(calls), self._chunksize)]
        self._tasks = [[call.future for call in chunk] for chunk in chunks]
        own, common = folder / OWN, folder / OWN / "common"
        shutil.copytree(Path(cloudpickle.__file__).parent, common / "cloudpickle")
        shutil.copy(Path(__file__).with_name("_task.py"), common / "task.py")
        uses = Counter(buffer.name for call in calls for buffer in call.buffers)

        def place(buffer: Buffer) -> bytes | str:
            if uses[buffer.name] == 1:
                return buffer.data
            if not (common / buffer.name).exists():
                (common / buffer.name).write_bytes(buffer.data)
            return f"{OWN}/common/{buffer.name}"

        for number, chunk in enumerate(chunks, 1):
            pickled = [(call.data, [place(buffer) for buffer in call.buffers]) for call in chunk]
            (own / f"{number}.calls").write_bytes(pickle.dumps(pickled))
        work.clear()
        version, source, target = "{}.{}".format(*sys.version_info), "{array}.calls", "{array}.results"
        step = {
            **self._step,
            "command": [*self._step["command"], f"{OWN}/common/task.py", version, f"{OWN}/{source}", target],
            "array": len(chunks),
            "inputs": [f"{OWN}/common", f"{OWN}/{source}", *(file["name"] for file in self._files)],
            "outputs": [target],
        }
        return {"files": [{"name": OWN, "path": OWN}, *self._files], "steps": [step]} if calls else None

    def handle(self, result: Result) -> None:
        futures, errors = self._tasks[result.task - 1], result.text("stderr")
        print(result.text("stdout"), end="")
        if failure := result.failure():
            for future in futures:
                future.set_exception(CoveyError(f"{failure}\n{errors[-4000:]}".rstrip()))
            return
        print(errors, end="", file=sys.stderr)
        outcomes = pickle.loads((result.folder / "files" / f"{result.task}.results").read_bytes())
        for future, outcome in zip(futures, outcomes):
            settle(future, outcome)
        futures.clear()

    def end(self, error: BaseException) -> None:
        for futures in self._tasks:
            for future in futures:
                if not future.done():
                    future.set_exception(error)


class Executor(concurrent.futures.Executor):
    """Runs calls on the grid. Those that are submitted together share one job."""

    def __init__(
        self,
        *,
        grid: bool = True,
        cores: int = 1,
        memory: str | None = None,
        gpus: int = 0,
        timeout: float | None = None,
        image: str | None = None,
        python_env: str | os.PathLike[str] | None = None,
        inputs: Sequence[str | os.PathLike[str]] = (),
        step: Mapping[str, Any] | None = None,
        chunksize: int = 1,
        flags: Sequence[str] = (),
    ) -> None:
        """`step` has further fields of each job's step, and `flags` further flags of `covey run`."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        environment = python_env or (default_python_env() if grid and not image else None)
        more = dict(step or {})
        fields = {
            "command": ["python3" if grid or image or environment else sys.executable],
            "needs": {"cores": cores, "gpus": gpus or None, "memory": memory, **more.pop("needs", {})},
            "timeoutSeconds": timeout,
            "image": os.path.abspath(image) if image and os.path.isfile(image) else image,
            "pythonEnv": environment and os.path.abspath(environment),
            **more,
        }
        fields["needs"] = {name: value for name, value in fields["needs"].items() if value is not None}
        fields = {name: value for name, value in fields.items() if value is not None}
        paths = [Path(os.path.abspath(path)) for path in inputs]
        files = [{"name": path.name, "path": str(path)} for path in paths]
        self._queue = JobQueue(
            lambda: CallJob(fields, files, chunksize), "python", MAX_CALLS_IN_JOB, grid, flags
        )
        self._buffers: weakref.WeakValueDictionary[str, Buffer] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._is_shut_down = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        call = Call(Future(), b"", [])

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes >= SHARED_BYTES:
                name = hashlib.sha256(buffer.raw()).hexdigest()
                with self._lock:
                    known = self._buffers.get(name) or Buffer(name, bytes(buffer.raw()))
                    call.buffers.append(self._buffers.setdefault(name, known))
            return buffer.raw().nbytes < SHARED_BYTES

        call.data = cloudpickle.dumps((fn, args, kwargs), protocol=5, buffer_callback=is_small)
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._queue.put(call)
        return call.future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """With `chunksize`, that many calls share a task, and so one start of Python."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        rows = list(zip(*iterables))
        chunks = (rows[at : at + chunksize] for at in range(0, len(rows), chunksize))
        # A lambda is pickled by value, so that the task needs nothing of this package.
        results = super().map(lambda chunk: [fn(*args) for args in chunk], chunks, timeout=timeout)
        return (value for values in results for value in values)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures`, the jobs that have started are cancelled too, and their futures fail."""
        with self._lock:
            self._is_shut_down = True
        if cancel_futures:
            for call in self._queue.waiting():
                call.future.cancel()
            self._queue.cancel()
        if wait:
            self._queue.join()
