"""The compiled engines on the full chip. Each benchmark yields the rows of a table."""

import os
import tempfile
from collections.abc import Iterator
from unittest import mock

from anesim.sim.simulator.engines.verilator import VerilatorEngine

from .measure import measure
from .timed import Timed, timed
from .workloads import WORKLOADS

__all__ = ["scaling", "start", "verilator"]

_REPEATS = 3


def _convolve(size: dict[str, int]) -> Timed:
    return timed("convolution", "native", **size)


def verilator() -> Iterator[list[str]]:
    """In cycles for each second of wall time, so that a second thread can win."""
    yield ["Cycles/s", "Cycles", "`verilator`", "With two threads", "`native`", "Ratio to the best"]
    for name in WORKLOADS:
        runs = []
        for threads in 1, 2:
            with mock.patch.object(VerilatorEngine, "threads", threads):
                runs.append(timed(name, "verilator"))
        best = max(run.rate for run in runs)
        runs.append(native := timed(name, "native", _REPEATS))
        if len({(run.cycles, run.digest) for run in runs}) > 1:
            raise AssertionError(f"the engines disagree on {name}")
        rates = (f"{run.rate:,.0f}" for run in runs)
        yield [name, f"{native.cycles:,}", *rates, f"{native.rate / best:.1f}"]


def start() -> Iterator[list[str]]:
    yield ["A one-row convolution on `native`", "Seconds", "Peak MB"]
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, ANESIM_CACHE=cache):
        for title in ("with the first build", "from the cache"):
            whole = measure(_convolve, {"rows": 1})
            yield [title, f"{whole.seconds:.1f}", f"{whole.megabytes:.0f}"]


def scaling() -> Iterator[list[str]]:
    yield ["Convolution on `native`", "Cycles", "Seconds", "Peak MB"]
    measure(_convolve, {"rows": 1})  # so that no build is counted
    for title, layers in (("one layer", 1), ("ten layers", 10)):
        run, _, megabytes = measure(_convolve, {"layers": layers})
        yield [title, f"{run.cycles:,}", f"{run.seconds:.1f}", f"{megabytes:.0f}"]
