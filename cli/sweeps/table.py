"""The sweep's CSV, which is also its only record of what is done."""

import csv
import fcntl
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...hdl.config import SETTINGS, Config
from ...hdl.errors import InputError
from ...toolchain.formats.files import check_writable, naming, read_file
from ..csv_files import write_csv
from .job import NUMBER_COLUMNS, OUTCOME_COLUMNS, Outcome, digest

__all__ = ["SweepTable"]

_SETTINGS = [setting.name for setting in SETTINGS]
_COLUMNS = [*_SETTINGS, *OUTCOME_COLUMNS, "release", "sources_hash", "point_hash"]
_IN_EVERY_RELEASE = ("cores", "status", "point_hash")
_FRACTIONS = [s.name for s in SETTINGS if s.type is float] + [
    name for name, kind in NUMBER_COLUMNS.items() if kind is float
]
_MAX_BYTES = 64 << 20
_ADVICE = "choose another file with -o"


class SweepTable:
    """A row for each configuration, in the order of their settings.

    It starts with the rows that `path` holds, which must be of the job with this `fingerprint`.
    A spreadsheet may have saved them, in any order and with columns of the user's own.

    Rows that an anesim with other `sources` wrote are another chip's. They stay at the top as they
    are, marked as older, and count for no point.

    Several sweeps may fill one table: each takes up the others' rows before it writes its own.
    """

    def __init__(self, path: Path, fingerprint: str, sources: str) -> None:
        self._path, self._fingerprint, self._sources = path, fingerprint, sources
        self.older: list[Outcome] = []
        self._columns = list(_COLUMNS)
        self.rows: dict[Config, Outcome] = {}
        self._known = b""  # the file, as it was last read or written
        check_writable(path)
        self._catch_up()

    def succeeded(self, config: Config) -> bool:
        return self.rows.get(config, {}).get("status") == "ok"

    def record(self, config: Config, outcome: Outcome) -> None:
        """Replaces the whole file, so that an interruption never leaves half a row."""
        with _locked(self._path):
            self._catch_up()
            if not self.succeeded(config):
                self._write(config, outcome)

    def _catch_up(self) -> None:
        path = self._path
        with naming(path):
            if not path.exists() or (path.is_file() and path.stat().st_size == 0):
                return
            if (data := read_file(path, _MAX_BYTES)) != self._known:
                self.older, self._known = [], data
                self._parse(data)

    def _write(self, config: Config, outcome: Outcome) -> None:
        row = self.rows.setdefault(config, {})
        row |= vars(config) | dict.fromkeys(OUTCOME_COLUMNS) | outcome
        row |= {"release": "current", "sources_hash": self._sources}
        row["point_hash"] = self._point_hash(config)
        rows = sorted(self.rows.values(), key=lambda row: [row[name] for name in _SETTINGS])
        rows = self.older + rows
        write_csv(self._path, self._columns, (map(row.get, self._columns) for row in rows))
        self._known = self._path.read_bytes()

    def _point_hash(self, config: Config) -> str:
        """Covers the settings, so that a row never passes for another if one of them is rounded."""
        return digest([self._fingerprint.encode(), repr(config).encode()])

    def _parse(self, data: bytes) -> None:
        separator, header, lines = _split(data)
        names = [name.lower() if name.lower() in _COLUMNS else name for name in header]
        if missing := [name for name in _IN_EVERY_RELEASE if name not in names]:
            raise InputError(f"its first line lacks a sweep's column {missing[0]!r}; {_ADVICE}")
        if doubled := [name for name in names if name and names.count(name) > 1]:
            raise InputError(f"it has the column {doubled[0]!r} twice")
        self._columns = [name for name in names if name] + [n for n in _COLUMNS if n not in names]
        for number, cells in lines:
            try:
                if len(cells) != len(names):
                    raise InputError(f"it has {len(cells)} cells, not {len(names)}")
                if stray := [c for name, c in zip(names, cells, strict=True) if c and not name]:
                    raise InputError(f"the column that holds {stray[0]!r} needs a name")
                self._adopt(dict(zip(names, cells, strict=True)), decimal_comma=separator != ",")
            except InputError as error:
                raise InputError(f"line {number}: {error}") from None

    def _adopt(self, row: Outcome, *, decimal_comma: bool) -> None:
        row = dict.fromkeys(_COLUMNS, "") | row
        if decimal_comma:
            row |= {name: row[name].replace(",", ".") for name in _FRACTIONS}
        if row["sources_hash"] != self._sources:
            self.older.append(row | {"release": "older"})
            return
        config = Config().with_settings(f"{name}={row[name]}" for name in _SETTINGS)
        if row["point_hash"] != self._point_hash(config):
            raise InputError(
                f"its settings were edited, or it is of another job or anesim engine; {_ADVICE}"
            )
        if row["status"] not in ("ok", "failed"):
            raise InputError(f"status must be ok or failed, not {row['status']!r}")
        for name, kind in NUMBER_COLUMNS.items():
            try:
                row[name] = kind(row[name]) if row[name] else None
            except ValueError:
                raise InputError(f"{name} must be a plain number, not {row[name]!r}") from None
        self.rows[config] = row | vars(config) | {"release": "current"}


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Locks the table's folder, because the file itself is replaced."""
    folder = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _split(data: bytes) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The separator, the header, and each line that is not blank with its number."""
    try:
        text = data.decode("utf-8-sig")
        separator = max(",;\t", key=text.splitlines()[0].count) if text else ","
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"not a CSV file in UTF-8; {_ADVICE}") from None
    return separator, lines[0][1] if lines else [], [line for line in lines[1:] if any(line[1])]
