"""The executor and the joblib backend, on this machine's cores. The tests of a grid are in e2e/."""

import os
import pickle
import time
from concurrent.futures import CancelledError, as_completed

import joblib
import pytest

import covey


def test_results_and_exceptions_come_back_from_one_job(capsys):
    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__(a)

    def fail(error):
        raise error

    with covey.Executor(grid=False, chunksize=50) as executor:
        workers = [executor.submit(os.getppid) for _ in range(200)]
        divided, odd = executor.submit(lambda: 1 / 0), executor.submit(lambda: fail(Odd(1, 2)))
        printed, squares = executor.submit(print, "hello"), executor.map(pow, range(5), [2] * 5, chunksize=2)
    assert len({future.result() for future in workers}) == 1
    assert (list(squares), printed.result(), capsys.readouterr().out) == ([0, 1, 4, 9, 16], None, "hello\n")
    assert isinstance(divided.exception(), ZeroDivisionError)
    assert "in <lambda>" in str(divided.exception().__cause__)
    assert isinstance(odd.exception(), covey.RemoteError) and "Odd: 1" in str(odd.exception())
    with pytest.raises(RuntimeError):
        executor.submit(print)


def test_a_task_that_dies_or_cannot_start_fails_only_its_own_calls(tmp_path):
    (tmp_path / "helper.py").write_text("ANSWER = 42")
    data = bytearray(os.urandom(1 << 17))
    with covey.Executor(grid=False, inputs=[tmp_path / "helper.py"]) as executor:
        died, imported = executor.submit(os._exit, 3), executor.submit(lambda: __import__("helper").ANSWER)
        shared = [executor.submit(lambda it, at: it[at], pickle.PickleBuffer(data), at) for at in (0, 9)]
    assert "exit code 3" in str(died.exception())
    assert (imported.result(), [it.result() for it in shared]) == (42, [data[0], data[9]])
    with covey.Executor(grid=False, memory="much") as executor:
        assert "memory" in str(executor.submit(print).exception())


def test_a_result_does_not_wait_for_the_others_and_those_can_be_cancelled():
    executor = covey.Executor(grid=False, flags=["-j", "2"])
    slow, quick = executor.submit(time.sleep, 999), executor.submit(abs, -1)
    assert next(as_completed([slow, quick])) is quick
    queued = executor.submit(print)
    executor.shutdown(cancel_futures=True)
    assert isinstance(slow.exception(), covey.CoveyError)
    with pytest.raises(CancelledError):
        queued.result()


def test_joblib_runs_on_it_again_after_an_error():
    covey.register_with_joblib()
    with joblib.parallel_config(backend="covey", grid=False):
        with pytest.raises(ValueError, match="literal"):
            joblib.Parallel()(joblib.delayed(int)(text) for text in ["1", "x"])
        pids = joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(3))
    assert len({os.getpid(), *pids}) == 4
