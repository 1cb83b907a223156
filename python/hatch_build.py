"""Puts libcovey into the wheel, and the program `covey`, which it needs for a grid."""

from __future__ import annotations

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def built_folder(parent: Path) -> Path:
    """The folder of COVEY_BUILD, an unpacked archive, or a checkout's build, which is brought up to date."""
    if "COVEY_BUILD" in os.environ:
        return Path(os.environ["COVEY_BUILD"])
    if not (parent / "Makefile").exists():
        return parent
    subprocess.run(["make", "-C", parent, "build"], check=True)
    return parent / "target/release"


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = built_folder(Path(self.root).parent)
        library, program = folder / "lib/libcovey.so", folder / "covey"
        if not library.is_file():
            raise RuntimeError(f"{library} is missing: install from a checkout of Covey, or from its archive")
        for file in filter(Path.is_file, [library, program]):
            build_data["force_include"][str(file)] = f"covey/{file.name}"
        # The library is loaded by ctypes, so it fits every Python.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
