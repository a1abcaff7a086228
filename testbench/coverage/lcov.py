"""Writes counts as lcov's tracefiles, which `genhtml` and editors show beside the source."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from ...sim.simulator.coverage.counts import Counts
from ...sim.simulator.coverage.points import NOT_TAKEN

__all__ = ["toggle_tracefile", "tracefile"]


class _Outcome(NamedTuple):
    """What lcov calls a branch."""

    file: str
    line: int
    hits: int
    runs_line: bool = True


def tracefile(counts: Counts) -> str:
    """A line's count is that of the statements under it, so an `If` that never held shows red."""
    return _tracefile(
        _Outcome(point.file, point.line, hits, not point.label.endswith(NOT_TAKEN))
        for point, hits in sorted(counts.hits.items())
    )


def toggle_tracefile(counts: Counts) -> str:
    """Each bit of a port has two branches, from the lowest bit up: its rise and its fall."""
    return _tracefile(
        _Outcome(point.file, point.line, mask >> bit & 1)
        for point, (width, *masks) in sorted(counts.toggles.items())
        for bit in range(width)
        for mask in masks
    )


def _tracefile(outcomes: Iterable[_Outcome]) -> str:
    files = groupby(outcomes, lambda outcome: outcome.file)
    return "".join(f"{line}\n" for file, own in files for line in _record(file, list(own)))


def _record(file: str, outcomes: list[_Outcome]) -> Iterator[str]:
    lines = {line: list(own) for line, own in groupby(outcomes, lambda outcome: outcome.line)}
    runs = {line: sum(each.hits for each in own if each.runs_line) for line, own in lines.items()}
    yield from ("TN:", f"SF:{file}")
    for line, own in lines.items():
        yield from (f"BRDA:{line},0,{number},{each.hits}" for number, each in enumerate(own))
    yield from (f"BRF:{len(outcomes)}", f"BRH:{sum(each.hits > 0 for each in outcomes)}")
    yield from (f"DA:{line},{count}" for line, count in runs.items())
    yield from (f"LF:{len(runs)}", f"LH:{sum(map(bool, runs.values()))}", "end_of_record")
