"""A copy of the sources with one bug in it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from .bugs import Bug

__all__ = ["CHECKOUT", "planted"]

CHECKOUT = Path(__file__).resolve().parents[2]

_FOLDERS = ("hdl", "toolchain", "sim", "testbench", "cli")


@contextmanager
def planted(bug: Bug | None) -> Iterator[dict[str, str]]:
    """The environment in which Python imports the copy. Only the units that differ are rebuilt."""
    scratch = _scratch().name
    package = Path(scratch, "anesim")
    if not package.exists():
        for folder in _FOLDERS:
            shutil.copytree(CHECKOUT / folder, package / folder)
    environment = os.environ | {"PYTHONPATH": scratch, "ANESIM_CACHE": f"{scratch}/cache"}
    if not bug:
        yield environment
        return
    file = package / "hdl" / bug.file
    right = file.read_text()
    file.write_text(right.replace(bug.right, bug.wrong))
    try:
        yield environment
    finally:
        file.write_text(right)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Lasts as long as the process, and keeps broken chips out of the user's cache."""
    return tempfile.TemporaryDirectory()
