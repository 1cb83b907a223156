"""Gathering pieces of work into few jobs, and running each job with `covey run --stream`."""

from __future__ import annotations

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from ._library import FOLDER, CoveyError

Work = TypeVar("Work")

# Work that comes within this many seconds of the last joins it, up to the longest wait.
GATHER = 0.05
LONGEST_GATHER = 1.0
# Each job that runs delays the next by so many seconds, which bounds the load on the API server.
SPACING = 0.25
# How long the grid keeps a finished job whose results nobody has fetched.
TTL_SECONDS = 7 * 24 * 3600


@dataclass
class Result:
    """What a task has come to. Its files are deleted once this has been handled."""

    step: str
    task: int
    verdict: str
    exit_code: int | None
    remark: str
    peer: str
    folder: Path

    def text(self, stream: str) -> str:
        return (self.folder / stream).read_text(errors="replace")

    def failure(self) -> str | None:
        if self.verdict == "Succeeded":
            return None
        why = self.remark or (f"exit code {self.exit_code}" if self.verdict == "Failed" else "")
        return f"the task ended as {self.verdict} on {self.peer or 'this machine'}" + (why and f": {why}")


class Job(Protocol[Work]):
    """The caller's part of one job."""

    def write(self, work: list[Work], folder: Path) -> dict[str, Any] | None:
        """Puts the job's files into the folder, and returns its spec. None if there is nothing to run."""

    def handle(self, result: Result) -> None: ...

    def end(self, error: BaseException) -> None:
        """Work that has no result by now has failed with this error."""


def default_python_env() -> str | None:
    prefix = Path(sys.prefix)
    return sys.prefix if (prefix / "pyvenv.cfg").is_file() or (prefix / "conda-meta").is_dir() else None


def find_program() -> str:
    packaged = FOLDER / "covey"
    found = os.environ.get("COVEY_PROGRAM") or (
        str(packaged) if packaged.is_file() else shutil.which("covey")
    )
    if not found:
        raise CoveyError("the program covey is not on PATH: install it, or set COVEY_PROGRAM")
    return found


class JobQueue(Generic[Work]):
    """Takes work in the order of its arrival. Without a grid, one job has all cores, so the next waits."""

    def __init__(
        self, new_job: Callable[[], Job[Work]], name: str, most: int, grid: bool, flags: Sequence[str]
    ) -> None:
        """`new_job` makes a `Job`, which gets at most `most` pieces of work."""
        self._new_job, self._name, self._most, self._grid = new_job, name, most, grid
        self._command = [
            find_program(),
            "run",
            *(["--grid", "--cancel-on-interrupt", "--rm"] if grid else []),
            *flags,
        ]
        self._changed = threading.Condition()
        self._waiting: list[Work] = []
        self._last_arrival = 0.0
        self._running = 0
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._is_dispatching = self._is_cancelled = False

    def put(self, work: Work) -> None:
        with self._changed:
            self._waiting.append(work)
            self._last_arrival = time.monotonic()
            if not self._is_dispatching:
                self._is_dispatching = True
                threading.Thread(target=self._dispatch, name="covey-dispatch").start()

    def waiting(self) -> list[Work]:
        with self._changed:
            return list(self._waiting)

    def cancel(self) -> None:
        """Stops all jobs, and has the grid delete them."""
        with self._changed:
            self._is_cancelled = True
            for process in self._processes:
                process.send_signal(signal.SIGINT)
            self._changed.notify_all()

    def join(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_dispatching and self._running == 0)

    def _dispatch(self) -> None:
        with self._changed:
            while self._waiting:
                start = time.monotonic()
                while not self._is_cancelled and (pause := self._due(start) - time.monotonic()) > 0:
                    self._changed.wait(pause)
                self._changed.wait_for(lambda: self._grid or self._running == 0)
                work, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
                self._running += 1
                try:
                    threading.Thread(target=self._run, args=[work], name="covey-job").start()
                except RuntimeError:
                    # Python starts no threads once the main one has ended.
                    self._changed.release()
                    self._run(work)
                    self._changed.acquire()
            self._is_dispatching = False
            self._changed.notify_all()

    def _due(self, start: float) -> float:
        return max(min(self._last_arrival + GATHER, start + LONGEST_GATHER), start + SPACING * self._running)

    def _run(self, work: list[Work]) -> None:
        job = self._new_job()
        error: BaseException
        try:
            with tempfile.TemporaryDirectory(prefix="covey-") as folder:
                spec = job.write(work, Path(folder))
                error = CoveyError(
                    self._follow(job, spec, Path(folder)) if spec else "there was nothing to run"
                )
        except Exception as caught:
            error = caught
        try:
            job.end(error)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _follow(self, job: Job[Work], spec: dict[str, Any], folder: Path) -> str:
        """Returns what the command said last."""
        manifest = {
            "apiVersion": "covey.grid/v1",
            "kind": "GridJob",
            "metadata": {"generateName": f"{self._name}-"},
            "spec": {**spec, "ttlSecondsAfterFinished": TTL_SECONDS},
        }
        (folder / "job.json").write_text(json.dumps(manifest, ensure_ascii=False), encoding="utf-8")
        command = [*self._command, "-f", str(folder / "job.json"), "--stream", str(folder / "results")]
        with self._changed:
            if self._is_cancelled:
                return "the job was cancelled"
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
            self._processes.add(process)
        try:
            return _relay(process, job) or "the job was cancelled"
        except BaseException:
            process.send_signal(signal.SIGINT)
            raise
        finally:
            process.communicate()
            with self._changed:
                self._processes.remove(process)


def _relay(process: subprocess.Popen[bytes], job: Job[Work]) -> str:
    """Hands the results over, and shows the user why the job waits. Returns the command's last words."""
    assert process.stdout and process.stderr
    streams = {process.stdout.fileno(): b"", process.stderr.fileno(): b""}
    last = ""
    while streams:
        for stream in select.select(list(streams), [], [])[0]:
            data = os.read(stream, 1 << 16)
            *lines, streams[stream] = (streams[stream] + data).split(b"\n")
            if not data:
                del streams[stream]
            for line in (line.decode(errors="replace") for line in lines):
                if stream == process.stdout.fileno():
                    it = json.loads(line)
                    ending = it["verdict"], it["exitCode"], it["remark"]
                    job.handle(Result(it["step"], it["task"], *ending, it["peer"], Path(it["folder"])))
                    shutil.rmtree(it["folder"], ignore_errors=True)
                elif line.startswith(("waiting: ", "warning: ")):
                    print(f"covey: {line}", file=sys.stderr)
                elif line and not line.endswith((" created", " has been fetched")):
                    last = line.removeprefix("error: ")
    return last
