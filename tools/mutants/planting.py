"""A copy of the sources with one bug in it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .bugs import Bug

__all__ = ["CHECKOUT", "planted"]

CHECKOUT = Path(__file__).resolve().parents[2]

_FOLDERS = ("hdl", "toolchain", "sim", "testbench", "cli")


@contextmanager
def planted(bug: Bug | None) -> Iterator[dict[str, str]]:
    """The environment in which Python imports the copy, and builds it in a cache of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "anesim")
        for folder in _FOLDERS:
            shutil.copytree(CHECKOUT / folder, package / folder)
        if bug:
            file = package / "hdl" / bug.file
            file.write_text(file.read_text().replace(bug.right, bug.wrong))
        yield os.environ | {"PYTHONPATH": scratch, "ANESIM_CACHE": f"{scratch}/cache"}
