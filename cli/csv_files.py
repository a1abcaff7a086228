"""CSV files that a spreadsheet opens safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..toolchain.formats.files import replacing

__all__ = ["write_csv"]

_FORMULA = re.compile(r"\s*(?![+-][0-9.,]+([eE][+-]?[0-9]+)? ?%?\Z)[=+@-]")  # a number is none


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """All or nothing. None is an empty cell, and text is never a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([_cell(value) for value in row] for row in (header, *rows))
    with replacing(path) as file:
        file.write(text.getvalue().encode())


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in value)
    return f"'{text}" if _FORMULA.match(text) else text
