"""Random choices that Hypothesis can shrink, and random numbers that reach the corners."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

import numpy as np

from ...hdl.registers import Format
from ...toolchain.formats import tables
from ...toolchain.formats.tables import Mode, Symmetry, Table

__all__ = ["DTYPES", "Dice"]

T = TypeVar("T")

DTYPES: dict[Format, np.dtype] = {
    Format.INT8: np.dtype(np.int8),
    Format.UINT8: np.dtype(np.uint8),
    Format.FP16: np.dtype("<f2"),
}
# Zeros, the ends of the subnormals, the largest number, infinities and NaNs.
_SPECIAL_BITS = [0, 0x8000, 1, 0x8001, 0x03FF, 0x0400, 0x7BFF, 0x7C00, 0xFC00, 0x7E00, 0xFFFF]
_TABLES = [
    tables.TANH,
    tables.SIGMOID,
    tables.FRACTION,
    tables.INTEGER_PART,
    tables.SQRT,
    tables.RSQRT,
    tables.RECIPROCAL,
    tables.LOG2,
    tables.EXP2,
]


class Dice:
    """Every choice is one `randint`, whose lowest value gives the simplest job.

    The contents of arrays come from a NumPy generator that one such choice seeds.
    """

    def __init__(self, random: Random) -> None:
        self._random = random
        self._bulk = np.random.default_rng(random.randint(0, 1 << 32))

    def between(self, low: int, high: int) -> int:
        return self._random.randint(low, high)

    def one_in(self, chances: int) -> bool:
        return self.between(1, chances) == chances

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def shuffled(self, options: Sequence[T]) -> list[T]:
        return [options[index] for index in self._bulk.permutation(len(options))]

    def format(self) -> Format:
        return self.pick([Format.FP16] * 4 + [Format.INT8, Format.UINT8])

    def indices(self, shape: tuple[int, ...], entries: int) -> np.ndarray:
        return self._bulk.integers(0, entries, shape, np.uint8)

    def noise(self, size: int) -> np.ndarray:
        return self._bulk.integers(0, 256, size, np.uint8)

    def bits(self, width: int) -> int:
        return int(self._bulk.integers(0, 1 << width))

    def array(self, shape: tuple[int, ...], format: Format = Format.FP16) -> np.ndarray:
        """Elements of one kind: ordinary, tiny, huge, full of ties or anything at all."""
        if format != Format.FP16:
            elements = self._bulk.integers(0, self.pick([256, 256, 4]), shape, np.uint8)
            return elements.view(DTYPES[format])
        kind = self.pick(["ordinary"] * 6 + ["ties", "scattered", "tiny", "huge", "any"])
        if kind == "any":
            return self._bulk.integers(0, 1 << 16, shape, np.uint16).view(np.float16)
        numbers = self._bulk.standard_normal(shape)
        if kind in ("ties", "scattered"):
            numbers = np.round(4 * numbers) if kind == "ties" else numbers
            numbers = np.ldexp(numbers, self._bulk.integers(-18, 6, shape))
        elements = (numbers * {"tiny": 2**-12, "huge": 2**11}.get(kind, 1)).astype(np.float16)
        if self.one_in(6):
            special = self._bulk.choice(np.array(_SPECIAL_BITS, np.uint16), shape).view(np.float16)
            elements = np.where(self._bulk.random(shape) < 0.03, special, elements)
        return elements

    def thinned(self, array: np.ndarray) -> np.ndarray:
        """`array` with some share of its elements zeroed."""
        keep = self._bulk.random(array.shape) < self.pick([1, 0.6, 0.25, 0.03])
        return np.where(keep, array, np.zeros_like(array))

    def number(self, usual: float) -> float:
        """`usual`, or any FP16 number."""
        return self._numbers(1)[0] if self.one_in(2) else usual

    def table(self) -> Table:
        """A table that a compiler would use, or an arbitrary one."""
        if not self.one_in(2):
            return self.pick(_TABLES)
        knots, (low, high, *words) = self._numbers(33), self._numbers(8)
        return Table(
            mode=self.pick(list(Mode)),
            symmetry=self.pick(list(Symmetry)),
            resolution=self.between(-1, 7) if not self.one_in(6) else self.between(-40, 70),
            knots=tuple(knots),
            limits=(low, high) if self.one_in(4) else (-np.inf, np.inf),
            at_limits=(words[0], words[1]),
            low_line=(words[2], words[3]),
            high_line=(words[4], words[5]),
        )

    def _numbers(self, count: int) -> list[float]:
        """NaNs are made quiet, as NumPy warns about any other."""
        elements = self.array((count,))
        return np.where(np.isnan(elements), np.nan, elements).tolist()
