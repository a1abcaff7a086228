"""The compiled engines on the full chip. Each benchmark yields the rows of a table."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

from anesim.sim import Model

from .measure import measure
from .workloads import WORKLOADS

__all__ = ["scaling", "speed", "start"]

_REPEATS = 3


class _Timed(NamedTuple):
    cycles: int
    seconds: float
    digest: str  # of the outputs


def _run(engine: str, name: str, size: dict[str, int], repeats: int = 1) -> _Timed:
    """The fastest of some runs, each from power-up."""
    program, inputs = WORKLOADS[name](**size)
    runs = []
    for _ in range(repeats):
        with Model(program, engine) as model:
            run = model.run(inputs)
        digest = hashlib.sha256(run.outputs["y"].tobytes()).hexdigest()
        runs.append(_Timed(run.report.cycles or 0, run.report.sim_seconds, digest))
    return min(runs)


def speed() -> Iterator[list[str]]:
    yield ["Workload", "Cycles", "`verilator`, cycles/s", "`native`, cycles/s", "Ratio"]
    for name in WORKLOADS:
        slow, fast = (_run(engine, name, {}, _REPEATS) for engine in ("verilator", "native"))
        if (slow.cycles, slow.digest) != (fast.cycles, fast.digest):
            raise AssertionError(f"the engines disagree on {name}")
        rates = (f"{run.cycles / run.seconds:,.0f}" for run in (slow, fast))
        yield [name, f"{fast.cycles:,}", *rates, f"{slow.seconds / fast.seconds:.1f}"]


def start() -> Iterator[list[str]]:
    yield ["A one-row convolution on `native`", "Seconds", "Peak MB"]
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, ANESIM_CACHE=cache):
        for title in ("with the first build", "from the cache"):
            whole = measure(_run, "native", "convolution", {"rows": 1})
            yield [title, f"{whole.seconds:.1f}", f"{whole.megabytes:.0f}"]


def scaling() -> Iterator[list[str]]:
    yield ["Convolution on `native`", "Cycles", "Seconds", "Peak MB"]
    measure(_run, "native", "convolution", {"rows": 1})  # so that no build is counted
    for title, layers in (("one layer", 1), ("ten layers", 10)):
        run, _, megabytes = measure(_run, "native", "convolution", {"layers": layers})
        yield [title, f"{run.cycles:,}", f"{run.seconds:.1f}", f"{megabytes:.0f}"]
