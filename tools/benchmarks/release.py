"""This tree against the last release, in wall time. Each benchmark yields the rows of a table.

A shared machine's speed drifts, so the versions take turns and each keeps its fastest round.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .measure import Measured, measure
from .networks import save_resnet
from .timed import Timed
from .versions import RELEASE, Version
from .workloads import WORKLOADS

__all__ = ["builds", "release"]

_LANE = "hdl/core/lane.py"
_EDIT = "vanished.eq(Mux(", "vanished.eq(~Mux("  # one line of logic, in both versions
_SMALLEST = "convolution", "rows=1"
_ROUNDS = 3

_Run = Measured[Timed]


@contextmanager
def _both() -> Iterator[tuple[Version, Version]]:
    with tempfile.TemporaryDirectory() as name:
        yield Version(Path(name, "release"), RELEASE), Version(Path(name, "tree"))


def _fastest(rounds: list[list[_Run]], seconds: Callable[[_Run], float]) -> list[_Run]:
    """Of each version."""
    return [min(runs, key=seconds) for runs in zip(*rounds, strict=True)]


def release() -> Iterator[list[str]]:
    """Each version compiles the workloads itself, and simulates its own RTL."""
    yield ["On `native`", RELEASE, "This tree", "Times as fast", "Share of the memory"]
    with _both() as versions, tempfile.TemporaryDirectory() as resnet:
        measure(save_resnet, Path(resnet), 1)
        for version in versions:  # so that no build counts in a peak
            version.timed(*_SMALLEST)
        for title, *arguments in (
            *((name, name, "repeats=3") for name in WORKLOADS),
            ("ResNet-18", resnet),
            ("A token of SmolLM2", "token"),
        ):
            rounds = [[version.timed(*arguments) for version in versions] for _ in range(_ROUNDS)]
            old, new = runs = _fastest(rounds, lambda run: run.result.seconds)
            cells = (f"{r.cycles:,} cycles, {r.seconds:.2f} s, {mb:.0f} MB" for r, _, mb in runs)
            speed, memory = old.result.seconds / new.result.seconds, new.megabytes / old.megabytes
            yield [title, *cells, f"{speed:.2f}", f"{memory:.2f}"]


def builds() -> Iterator[list[str]]:
    """From the start of Python to the end of a one-row convolution, with a cache that was empty."""
    yield ["On `native`", RELEASE, "This tree", "Share of the time"]
    rounds = [dict(_waits()) for _ in range(_ROUNDS)]
    for title in rounds[0]:
        old, new = runs = _fastest([each[title] for each in rounds], lambda run: run.seconds)
        cells = (f"{run.seconds:.1f} s, {run.megabytes:.0f} MB" for run in runs)
        yield [title, *cells, f"{new.seconds / old.seconds:.2f}"]


def _waits() -> Iterator[tuple[str, list[_Run]]]:
    with _both() as versions:

        def runs() -> list[_Run]:
            return [v.timed(*_SMALLEST, ANESIM_CACHE=str(v.folder / "cache")) for v in versions]

        yield "The first build", runs()
        yield "From the cache", runs()
        for lane in (version.package / _LANE for version in versions):
            before, line, after = lane.read_text().partition(_EDIT[0])
            assert line, f"{_LANE} has lost the line that the benchmark edits"
            lane.write_text(before + _EDIT[1] + after)
        yield "After an edit to the lane", runs()
