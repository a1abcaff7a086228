"""Where everything lies in `struct design`. All members are 64-bit words, so Python can tell.

A unit has two structures. `<unit>_all` exists once for each copy of its parent, and holds the
ports and the varying arrays. `<unit>` exists once for each copy, and holds the rest.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from .storage import WORD, Array, padded
from .unit import Unit

__all__ = ["Home", "Layout"]

_LINE = 8  # words in a cache line and in the widest vector
_SPARE = 2  # words that a read at a bit offset may touch behind a table


class Home(NamedTuple):
    """The place of an array, in words from the start of the design."""

    start: int
    stride: int  # from one of its structures to the next
    own: bool  # each copy has the structure to itself
    shape: tuple[int, ...]


class Layout:
    """The flags come first, then each unit's structures."""

    def __init__(self, units: list[Unit], flag_words: int) -> None:
        self.homes: dict[Array, Home] = {}
        self._lines: list[str] = []
        self._words = _whole_lines(flag_words)
        self._members = [f"u64 awake[{self._words}];"]
        for unit in units:
            own = [array for array in unit.arrays if not array.varying and not unit.vector]
            common = [*unit.port_arrays, *(a for a in unit.arrays if a.varying or unit.vector)]
            self._add(unit, f"{unit.name}_all", common, own=False)
            self._add(unit, unit.name, own, own=True)

    def declarations(self) -> Iterator[str]:
        yield from self._lines
        yield "struct design {"
        yield from (f"    {member}" for member in [*self._members, "char failure[1024];"])
        yield "};"
        yield f'_Static_assert(offsetof(struct design, failure) == 8ull * {self._words}, "");'

    def _add(self, unit: Unit, name: str, arrays: list[Array], *, own: bool) -> None:
        starts, size = {}, 0
        self._lines.append(f"struct {name} {{")
        shapes = {array: _shape(unit, array) for array in arrays}
        for array in sorted(arrays, key=lambda each: prod(shapes[each])):  # small ones together
            if prod(shapes[array]) >= _LINE and size % _LINE:
                self._lines.append(f"    u64 gap{size}[{-size % _LINE}];")
                size = _whole_lines(size)
            starts[array] = self._words + size
            size += prod(shapes[array])
            self._lines.append(f"    u64 {array.name}{''.join(f'[{n}]' for n in shapes[array])};")
        # An odd number of lines spreads the copies' registers over the sets of the cache.
        stride = _whole_lines(size + _SPARE) | _LINE
        self._lines += [f"    u64 spare[{stride - size}];", "};"]
        self.homes |= {a: Home(start, stride, own, shapes[a]) for a, start in starts.items()}
        count = unit.instances if own else unit.parents
        self._members.append(f"struct {name} {name}[{count}];")
        self._words += count * stride


def _shape(unit: Unit, array: Array) -> tuple[int, ...]:
    """Rows and columns. Each column of varying state is a run of words, across the copies."""
    if not array.varying or array.pitch:
        return array.rows, array.columns
    return array.rows, array.columns, -(-padded(unit.count) * unit.pitch(array) // WORD)


def _whole_lines(words: int) -> int:
    return -(-words // _LINE) * _LINE
