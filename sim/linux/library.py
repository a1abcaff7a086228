"""Builds the preloaded library."""

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from ...hdl.errors import InputError
from ..simulator.engines.cache import cached, source_digest

__all__ = ["preload_library"]

_SOURCE = Path(__file__).with_name("preload.c")
_NAME = "libanesim-preload.so"


def preload_library() -> Path:
    """The library, compiled on first use with the command in `CC`, or else with `cc`."""
    try:
        compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise InputError(f"CC is not a command: {error}") from None

    def build(folder: Path) -> None:
        if not shutil.which(compiler[0]):
            raise InputError(f"anesim exec needs a C compiler, and {compiler[0]} is not on PATH")
        options = "-std=gnu11", "-O1", "-shared", "-fPIC", "-o", str(folder / _NAME)
        result = subprocess.run(
            [*compiler, *options, _SOURCE, "-ldl"], capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            raise InputError(f"{compiler[0]} cannot build {_SOURCE.name}: {result.stderr.strip()}")

    key = source_digest(_SOURCE), *compiler, platform.machine(), *platform.libc_ver()
    return cached(key, build) / _NAME
