"""The compiled engines on the full chip. Each benchmark yields the rows of a table."""

from collections.abc import Iterator
from unittest import mock

from anesim.sim.simulator.engines.verilator import VerilatorEngine

from .measure import measure
from .timed import Timed, timed
from .workloads import WORKLOADS

__all__ = ["scaling", "verilator", "verilator2"]

_REPEATS = 3
_SIZES = {"convolution": {"rows": 16}, "matrix-vector": {"rows": 512}, "elementwise": {"rows": 64}}


def _convolve(size: dict[str, int]) -> Timed:
    return timed("convolution", "native", **size)


def verilator(threads: int = 1) -> Iterator[list[str]]:
    """On shortened workloads. It fails unless both engines give the same cycles and bits."""
    yield ["Cycles/s", "Cycles", f"`verilator --threads {threads}`", "`native`", "Times as fast"]
    for name in WORKLOADS:
        with mock.patch.object(VerilatorEngine, "threads", threads):
            slow = timed(name, "verilator", **_SIZES[name])
        fast = timed(name, "native", _REPEATS, **_SIZES[name])
        if (slow.cycles, slow.digest) != (fast.cycles, fast.digest):
            raise AssertionError(f"the engines disagree on {name}")
        figures = fast.cycles, slow.rate, fast.rate, fast.rate / slow.rate
        yield [name, *(f"{each:,.0f}" for each in figures)]


def verilator2() -> Iterator[list[str]]:
    return verilator(threads=2)


def scaling() -> Iterator[list[str]]:
    yield ["Convolution on `native`", "Cycles", "Seconds", "Peak MB"]
    measure(_convolve, {"rows": 1})  # so that no build is counted
    for title, layers in (("one layer", 1), ("ten layers", 10)):
        run, _, megabytes = measure(_convolve, {"layers": layers})
        yield [title, f"{run.cycles:,}", f"{run.seconds:.1f}", f"{megabytes:.0f}"]
