"""The sweep's CSV, which is also its only record of what is done."""

import csv
import io
from dataclasses import asdict, fields
from pathlib import Path

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...toolchain.files import check_writable, naming, read_file
from ..csv_files import write_csv
from .job import OUTCOME_COLUMNS, Outcome

__all__ = ["Table"]

_SETTINGS = [setting.name for setting in fields(Config)]
_COLUMNS = [*_SETTINGS, *OUTCOME_COLUMNS, "job"]
_MAX_BYTES = 64 << 20
_ADVICE = "remove it, or choose another file with -o"


class Table:
    """A row for each configuration, in the order of their settings.

    It starts with the rows that `path` holds, which must be of the job with this `fingerprint`.
    """

    def __init__(self, path: Path, fingerprint: str) -> None:
        self._path, self._fingerprint = path, fingerprint
        self.outcomes: dict[Config, Outcome] = {}
        check_writable(path)
        with naming(path):
            if path.exists() and not (path.is_file() and path.stat().st_size == 0):
                self._parse(read_file(path, _MAX_BYTES))

    def succeeded(self, config: Config) -> bool:
        return self.outcomes.get(config, {}).get("status") == "ok"

    def record(self, config: Config, outcome: Outcome) -> None:
        """Replaces the whole file, so that an interruption never leaves half a row."""
        self.outcomes[config] = outcome
        rows = [
            [*asdict(point).values(), *map(row.get, OUTCOME_COLUMNS), self._fingerprint]
            for point, row in self.outcomes.items()
        ]
        write_csv(self._path, _COLUMNS, sorted(rows, key=lambda row: row[: len(_SETTINGS)]))

    def _parse(self, data: bytes) -> None:
        try:
            text = io.StringIO(data.decode("utf-8-sig"), newline="")
            lines = [cells for cells in csv.reader(text, strict=True) if "".join(cells).strip()]
        except (UnicodeDecodeError, csv.Error):
            lines = []
        if lines[:1] != [_COLUMNS]:
            raise InputError(f"the first line is not a sweep's header; {_ADVICE}")
        for number, cells in enumerate(lines[1:], 1):
            if len(cells) != len(_COLUMNS):
                raise InputError(f"row {number} has {len(cells)} cells, not {len(_COLUMNS)}")
            row = dict(zip(_COLUMNS, cells, strict=True))
            if row["job"] != self._fingerprint:
                raise InputError(f"a sweep of another program, input or anesim; {_ADVICE}")
            config = Config().with_settings(f"{name}={row[name]}" for name in _SETTINGS)
            self.outcomes[config] = row
