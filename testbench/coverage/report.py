"""How much was covered, and what was not."""

import ast
import linecache
import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ...hdl.errors import InputError
from ...sim.simulator.coverage.counts import Counts, Point
from ...toolchain.formats.files import naming, replacing
from .lcov import toggle_tracefile, tracefile

__all__ = ["Report", "Share", "spans"]

_KINDS = {"branch": "branches", "state": "states", "toggle": "port bits", "bin": "bins"}
_ARMS = ("If", "Elif", "Else", "Case", "Default", "State")
_REASON = re.compile(r"# Not covered: (.*)")


class Share(NamedTuple):
    covered: int
    total: int

    @property
    def percent(self) -> float:
        """Rounded down, so that only all of them make 100."""
        return 1000 * self.covered // max(self.total, 1) / 10


class Report:
    """With `sources`, files or folders, it covers those alone, and their branches never built."""

    def __init__(self, counts: Counts, sources: Sequence[Path] = ()) -> None:
        files = {str(file.resolve()) for each in sources for file in _python_files(each)}
        self.counts = counts.of_files(files) if sources else counts
        built = {point[:2] for point in self.counts.hits}
        for point in (each for file in files for each in _written_arms(file)):
            if point[:2] not in built:
                self.counts.hit(point, 0)

    def share(self, kind: str) -> Share:
        """A port's bit is covered once it has risen and fallen."""
        if kind == "toggle":
            ports = self.counts.toggles.values()
            both = sum((port.rose & port.fell).bit_count() for port in ports)
            return Share(both, sum(port.width for port in ports))
        hits = [times for point, times in self.counts.hits.items() if point.kind == kind]
        return Share(sum(map(bool, hits)), len(hits))

    def summary(self) -> Iterator[str]:
        for kind, title in _KINDS.items():
            if (share := self.share(kind)).total:
                yield f"{title:9} {share.percent:5.1f}%  {share.covered:,} of {share.total:,}"

    def holes(self) -> Iterator[str]:
        """The branches, states and bins without a hit, each with any reason that its line gives."""
        linecache.checkcache()
        for point in sorted(point for point, times in self.counts.hits.items() if not times):
            above, line = (linecache.getline(point.file, point.line - up).strip() for up in (1, 0))
            reason = _REASON.search(line) or _REASON.match(above)
            code = f"  {line.partition('  #')[0]}" * (point.kind == "branch")
            yield f"{_place(point)}{code}{f'  ({reason[1]})' if reason else ''}"

    def toggle_holes(self) -> Iterator[str]:
        for point, (width, rose, fell) in sorted(self.counts.toggles.items()):
            masks = {"changed": ~rose & ~fell, "rose": ~rose & fell, "fell": rose & ~fell}
            stuck = {verb: [b for b in range(width) if m >> b & 1] for verb, m in masks.items()}
            if said := [f"bits {spans(bits)} never {verb}" for verb, bits in stuck.items() if bits]:
                yield f"{_place(point)}  {'; '.join(said)}"

    def write(self, folder: Path) -> None:
        for name, text in {
            "lcov.info": tracefile(self.counts),
            "toggles.info": toggle_tracefile(self.counts),
            "holes.txt": "".join(f"{line}\n" for line in (*self.holes(), *self.toggle_holes())),
        }.items():
            with replacing(folder / name) as file:
                file.write(os.fsencode(text))


def _python_files(source: Path) -> list[Path]:
    return sorted(source.rglob("*.py")) if source.is_dir() else [source]


def _written_arms(file: str) -> Iterator[Point]:
    """The arms in a file's text, which Python's own `if` may have kept out of every design."""
    with naming(file):
        try:
            tree = ast.parse(Path(file).read_bytes())
        except (SyntaxError, ValueError):
            raise InputError("not Python source") from None
    for node in ast.walk(tree):
        match node:
            case ast.withitem(ast.Call(ast.Attribute(attr=arm) as function)) if arm in _ARMS:
                line = function.end_lineno or function.lineno
                yield Point(file, line, "state" if arm == "State" else "branch", "never built")


def _place(point: Point) -> str:
    path = Path(point.file)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f"{shown}:{point.line}: {point.label}"


def spans(numbers: Sequence[int]) -> str:
    """Rising numbers, as in "0, 4-7"."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
