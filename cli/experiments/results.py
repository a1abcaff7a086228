"""What an experiment finds: rows that hold the published value beside the simulated one."""

from typing import NamedTuple

import numpy as np

__all__ = ["Results", "Row", "Series"]


class Row(NamedTuple):
    """A row with `at` is a point of a curve. One without is a finding in itself."""

    quantity: str
    at: float | None
    at_unit: str
    published: float | None
    simulated: float
    unit: str
    role: str = ""  # "fit" if the published value chose a setting, and "check" if it may not
    note: str = ""
    stated: float | None = None  # the share of the published value that is stated, not simulated

    @property
    def error(self) -> float:
        """Relative to the published value."""
        assert self.published, f"{self.quantity} has no published value"
        return self.simulated / self.published - 1


class Series(NamedTuple):
    at: np.ndarray
    published: np.ndarray  # NaN where nothing is published
    simulated: np.ndarray


class Results:
    def __init__(self) -> None:
        self.rows: list[Row] = []

    def add(
        self,
        quantity: str,
        simulated: float,
        unit: str = "",
        *,
        published: float | None = None,
        at: tuple[float | None, str] = (None, ""),
        role: str = "",
        note: str = "",
        stated: float | None = None,
    ) -> None:
        self.rows.append(Row(quantity, *at, published, float(simulated), unit, role, note, stated))

    @property
    def findings(self) -> list[Row]:
        return [row for row in self.rows if row.at is None]

    def __getitem__(self, quantity: str) -> Row:
        return {row.quantity: row for row in self.findings}[quantity]

    def series(self, quantity: str) -> Series:
        points = [row for row in self.rows if row.quantity == quantity and row.at is not None]
        return Series(*np.array([(p.at, p.published, p.simulated) for p in points], float).T)
