"""The program of an executor's task: it makes some pickled calls, and pickles what they come to.

It is sent with each job, beside a copy of cloudpickle, and so imports nothing of this package.
"""

from __future__ import annotations

import pickle
import sys
import traceback
from pathlib import Path
from typing import Any

import cloudpickle


def outcome(data: bytes, buffers: list[bytes | str]) -> bytes:
    """The result, or the exception with its traceback. The exception is pickled apart, as it may not load."""
    try:
        own = [bytearray(Path(it).read_bytes() if isinstance(it, str) else it) for it in buffers]
        function, args, kwargs = pickle.loads(data, buffers=own)
        return bytes(cloudpickle.dumps((function(*args, **kwargs), None)))
    except BaseException as error:
        text = traceback.format_exc()
        pickled: Any
        try:
            pickled = cloudpickle.dumps(error)
        except Exception:
            pickled = None
        return pickle.dumps((pickled, text))


def main(version: str, calls: str, results: str) -> None:
    own = "{}.{}".format(*sys.version_info)
    if own != version:
        sys.exit(
            f"the calls are from Python {version}, and the task has {own}: use a virtualenv, or an image"
        )
    sys.path.insert(0, str(Path.cwd()))
    sources = Path(calls).read_bytes()
    target = Path(results).resolve()
    target.write_bytes(pickle.dumps([outcome(*call) for call in pickle.loads(sources)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
