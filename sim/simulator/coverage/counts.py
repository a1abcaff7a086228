"""What has been covered, and the folder in which all workers and runs add it up."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ....hdl.errors import InputError
from ....toolchain.formats.files import naming, read_file, replacing
from ..design.clocking import no_collection

__all__ = [
    "COUNTS_FILE",
    "TOGGLES_VARIABLE",
    "VARIABLE",
    "Counts",
    "Point",
    "Toggles",
    "chosen_folder",
    "recording",
    "wants_toggles",
]

VARIABLE = "ANESIM_COVERAGE"  # names the folder, and so turns coverage on
TOGGLES_VARIABLE = "ANESIM_TOGGLES"  # 0 leaves the ports out
COUNTS_FILE = "counts.json"
_MAX_BYTES = 256 << 20


class Point(NamedTuple):
    """Something to cover. All the copies that one line of source makes are one point."""

    file: str
    line: int
    kind: str  # "branch", "state", "toggle" or "bin"
    label: str


class Toggles(NamedTuple):
    """The bits of a port that have risen and those that have fallen, as masks."""

    width: int
    rose: int = 0
    fell: int = 0

    def __or__(self, other: "Toggles") -> "Toggles":
        return Toggles(max(self.width, other.width), self.rose | other.rose, self.fell | other.fell)


@dataclass
class Counts:
    hits: dict[Point, int] = field(default_factory=dict)
    toggles: dict[Point, Toggles] = field(default_factory=dict)

    def hit(self, point: Point, times: int) -> None:
        self.hits[point] = self.hits.get(point, 0) + times

    def toggle(self, point: Point, toggles: Toggles) -> None:
        self.toggles[point] = self.toggles.get(point, toggles) | toggles

    def add(self, other: "Counts") -> None:
        for point, times in other.hits.items():
            self.hit(point, times)
        for point, toggles in other.toggles.items():
            self.toggle(point, toggles)

    def files(self) -> set[str]:
        return {point.file for point in (*self.hits, *self.toggles)}

    def of_files(self, files: Iterable[str]) -> "Counts":
        kept = set(files)
        return Counts(
            {point: times for point, times in self.hits.items() if point.file in kept},
            {point: toggles for point, toggles in self.toggles.items() if point.file in kept},
        )

    @classmethod
    def load(cls, folder: Path) -> "Counts":
        """Counts of a file that has been edited since are left out, as their lines have moved."""
        counts = cls()
        with naming(path := folder / COUNTS_FILE):
            try:
                stored = json.loads(read_file(path, _MAX_BYTES))
                for *point, times in stored["hits"]:
                    counts.hit(Point(*point), times)
                for *point, width, rose, fell in stored["toggles"]:
                    counts.toggle(Point(*point), Toggles(width, int(rose, 16), int(fell, 16)))
                sources = stored["sources"].items()
                return counts.of_files(file for file, known in sources if _digest(file) == known)
            except (AttributeError, LookupError, TypeError, ValueError):
                raise InputError("it does not hold coverage counts") from None

    def save(self, folder: Path) -> None:
        stored = {
            "sources": {file: _digest(file) for file in self.files()},
            "hits": [(*point, times) for point, times in self.hits.items()],
            "toggles": [(*p, t.width, hex(t.rose), hex(t.fell)) for p, t in self.toggles.items()],
        }
        with replacing(folder / COUNTS_FILE) as file:
            file.write(json.dumps(stored).encode())


def chosen_folder() -> Path | None:
    """Where counts go, or None if coverage is off."""
    return Path(folder).absolute() if (folder := os.environ.get(VARIABLE)) else None


def wants_toggles() -> bool:
    return os.environ.get(TOGGLES_VARIABLE) != "0"


@contextmanager
def recording(folder: Path) -> Iterator[Counts]:
    """A folder's counts, to add to. Other processes wait their turn."""
    import filelock  # it is slow to import

    with naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "counts.lock").acquire()
    with lock, no_collection():  # the collector may close an engine, which would wait for us
        counts = Counts.load(folder) if (folder / COUNTS_FILE).exists() else Counts()
        yield counts
        counts.save(folder)


def _digest(file: str) -> str | None:
    """None for source without a file, such as a notebook's cell."""
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if os.path.isfile(file) else None
