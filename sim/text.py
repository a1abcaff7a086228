"""How names, quantities and tables are written for people."""

import math
from collections.abc import Sequence

from rich.cells import cell_len

__all__ = ["counted", "percent", "printable", "quantity", "table"]

_PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, labels: int = 1) -> list[str]:
    """Its lines. The first `labels` columns hold text, and the others numbers."""
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return f"  {cell}{gap}" if index < labels else f"  {gap}{cell}"

    return ["".join(map(padded, range(len(row)), row)).rstrip() for row in (headings, *rows)]


def printable(name: str, width: int | None = None) -> str:
    """A user's text on one line. If it is too wide it loses its middle, as paths end in names."""
    text = name if name.isprintable() else repr(name)
    if width is None or len(text) <= width:
        return text
    return f"{text[: width // 3]}…{text[width // 3 + 1 - width :]}"


def quantity(value: float | None, unit: str) -> str:
    """Three digits and a prefix, such as "1.52 ms"."""
    value = float(f"{value or 0:.3g}")
    power = min(max(math.floor(math.log10(value) / 3), -4), 4) if value else 0
    return f"{value / 1000**power:.3g} {_PREFIXES[power]}{unit}"


def percent(error: float) -> str:
    if not math.isfinite(error):
        return "infinite"
    return f"{error:.2%}" if error < 100 else f"{error:.2g} times the result"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
