"""Runs a measurement on a copy of this tree, or of the last release."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from io import BytesIO
from pathlib import Path

from anesim.hdl.errors import InputError

from .measure import Measured
from .timed import Timed

__all__ = ["RELEASE", "Version"]

RELEASE = "a1f47b0"
_ROOT = Path(__file__).parents[2]
_PACKAGES = ("hdl", "toolchain", "sim", "testbench", "cli")


class Version:
    """The package `anesim` of a commit or, without one, of this tree, in a folder of its own."""

    def __init__(self, folder: Path, commit: str | None = None) -> None:
        self.folder, self.package = folder, folder / "anesim"
        if commit is None:
            for name in _PACKAGES:
                shutil.copytree(_ROOT / name, self.package / name)
            return
        command = ["git", "archive", commit, *_PACKAGES]
        archive = subprocess.run(command, cwd=_ROOT, capture_output=True)
        if archive.returncode:
            raise InputError(f"the comparison needs a git clone with commit {commit}")
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(self.package)

    def timed(self, workload: str, *settings: str, **environment: str) -> Measured[Timed]:
        """Runs a workload on `native`, in a new process."""
        command = [sys.executable, "-m", "tools.benchmarks.timed", workload, *settings]
        environment = os.environ | environment | {"PYTHONPATH": str(_ROOT)}
        started = time.perf_counter()
        printed = subprocess.check_output(command, cwd=self.folder, env=environment)
        *fields, megabytes = json.loads(printed)
        return Measured(Timed(*fields), time.perf_counter() - started, megabytes)
