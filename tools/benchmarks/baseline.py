"""This tree against the first release, side by side. Times are CPU time."""

import json
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from anesim.hdl.errors import InputError

from .measure import measure
from .networks import save_resnet
from .timed import Timed
from .workloads import WORKLOADS

__all__ = ["baseline"]

BASELINE = "8970bb4"
_ROOT = Path(__file__).parents[2]
_PACKAGES = ("hdl", "toolchain", "sim", "testbench", "cli")


class _Version:
    """Runs Python on one version of anesim, with a cache of its own that starts empty."""

    def __init__(self, folder: Path, commit: str | None = None) -> None:
        self._folder = folder
        folder.mkdir()
        paths = [str(folder), os.environ.get("PYTHONPATH", ""), str(_ROOT)]
        self._settings = {"PYTHONPATH": os.pathsep.join(paths), "ANESIM_CACHE": f"{folder}/cache"}
        if commit:
            command = ["git", "archive", "--prefix=anesim/", commit, *_PACKAGES]
            archive = subprocess.run(command, cwd=_ROOT, capture_output=True)
            if archive.returncode:
                raise InputError(f"the comparison needs a git clone with commit {commit}")
            with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
                files.extractall(folder)

    def run(self, *module: str) -> tuple[str, float]:
        """What a module prints, and the time of its process and of that one's children."""
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        printed = subprocess.check_output(
            [sys.executable, "-m", *module], cwd=self._folder, env=os.environ | self._settings
        )
        return printed.decode(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    def timed(self, *arguments: str) -> Timed:
        return Timed(*json.loads(self.run("tools.benchmarks.timed", *arguments)[0]))


def baseline() -> Iterator[list[str]]:
    yield ["CPU time", BASELINE, "This tree", "Ratio", "`reference`"]
    with tempfile.TemporaryDirectory() as name:
        both = _Version(Path(name, "old"), BASELINE), _Version(Path(name, "new"))
        for title, command in (
            ("First `native` build", ("tools.benchmarks.timed", "convolution", "native", "rows=1")),
            ("`anesim demo`", ("anesim.cli", "demo")),
        ):
            then, now = (version.run(*command)[1] for version in both)
            yield [title, f"{then:.1f} s", f"{now:.1f} s", f"{now / then:.2f} of the time", ""]

        for workload in WORKLOADS:
            old, new = (version.timed(workload, "native", "repeats=3") for version in both)
            rates = (f"{run.rate:,.0f} cycles/s" for run in (old, new))
            ratio = f"{new.rate / old.rate:.2f} × the rate"
            yield [workload, *rates, ratio, _lead(both[1].timed(workload, "reference"), new)]

        measure(save_resnet, Path(name), 1)
        old, new = (version.timed(name, "native") for version in both)
        times = (f"{run.seconds:.1f} s, {run.cycles:,} cycles" for run in (old, new))
        ratio = f"{old.seconds / new.seconds:.2f} × as fast"
        yield ["ResNet-18", *times, ratio, _lead(both[1].timed(name, "reference"), new)]


def _lead(reference: Timed, native: Timed) -> str:
    return f"{native.seconds / reference.seconds:.1f} × as fast as `native`"
