"""Where a unit's words lie. All members are 64-bit words, so Python can tell.

A unit has two areas. Its *face* holds what its parent touches, which are its flags and ports, and
lies in the parent's *body*. The body holds the rest. Code reaches both through pointers, so it does
not depend on the size of any other body.

    face: awake, ports[parents]
    body: the children's faces, all[parents], own[instances], failure

`all` has the arrays that lie across the copies, and `own` those that each copy has to itself.
"""

from math import prod
from typing import NamedTuple

from .storage import WORD, Array, padded
from .unit import Copies, Unit

__all__ = ["Home", "Layout"]

_LINE = 8  # words in a cache line and in the widest vector
_FAILURE = 128  # words for the message of an assertion
_SPARE = 2  # words that a read at a bit offset may touch behind a table


class Home(NamedTuple):
    """The place of an array, in words."""

    area: str  # "face" or "body"
    start: int
    stride: int  # from one of its structures to the next
    own: bool  # each copy has the structure to itself
    shape: tuple[int, ...]


class Layout:
    def __init__(self, unit: Unit, flag_words: int) -> None:
        self.homes: dict[Array, Home] = {}
        self.faces: dict[str, int] = {}  # where those of the children start
        self._unit = unit
        self.face_words, self.face = self._face(unit, flag_words, "face", 0)

        name, words, self.body = unit.name, 0, []
        for child in unit.children:
            self.faces[child.name] = words
            words, _ = self._face(child, child.face.flag_words, "body", words)
        members = [f"struct {child.name}_face {child.name};" for child in unit.children]
        for member, own, count in ("all", False, unit.parents), ("own", True, unit.instances):
            arrays = [a for a in unit.arrays if own != (a.varying or unit.vector)]
            stride, lines = self._structure(f"{name}_{member}", arrays, "body", words, own=own)
            self.body += lines
            members.append(f"struct {name}_{member} {member}[{count}];")
            words += count * stride
        self.body_words = words + _FAILURE
        members.append(f"char failure[{8 * _FAILURE}];")
        self.body += _declared(f"{name}_body", members, self.body_words)

    def _face(self, unit: Copies, flag_words: int, area: str, start: int) -> tuple[int, list[str]]:
        """Where it ends, and its declarations."""
        name, flags = unit.name, _whole_lines(flag_words + 1)
        stride, lines = self._structure(f"{name}_ports", unit.port_arrays, area, start + flags)
        members = [f"u64 awake[{flags}];", f"struct {name}_ports ports[{unit.parents}];"]
        words = flags + unit.parents * stride
        return start + words, lines + _declared(f"{name}_face", members, words)

    def _structure(
        self, name: str, arrays: list[Array], area: str, start: int, *, own: bool = False
    ) -> tuple[int, list[str]]:
        """Its size, and its declaration."""
        starts, size, members = {}, 0, []
        shapes = {array: _shape(self._unit, array) for array in arrays}
        for array in sorted(arrays, key=lambda each: prod(shapes[each])):  # small ones together
            if prod(shapes[array]) >= _LINE and size % _LINE:
                members.append(f"u64 gap{size}[{-size % _LINE}];")
                size = _whole_lines(size)
            starts[array] = start + size
            size += prod(shapes[array])
            members.append(f"u64 {array.name}{''.join(f'[{n}]' for n in shapes[array])};")
        # An odd number of lines spreads the copies' registers over the sets of the cache.
        stride = _whole_lines(size + _SPARE) | _LINE
        self.homes |= {a: Home(area, at, stride, own, shapes[a]) for a, at in starts.items()}
        return stride, _declared(name, [*members, f"u64 spare[{stride - size}];"], stride)


def _declared(name: str, members: list[str], words: int) -> list[str]:
    size = f'_Static_assert(sizeof(struct {name}) == 8ull * {words}, "");'
    return [f"struct {name} {{", *(f"    {member}" for member in members), "};", size]


def _shape(unit: Unit, array: Array) -> tuple[int, ...]:
    """Rows and columns. Each column of varying state is a run of words, across the copies."""
    if not array.varying or array.pitch:
        return array.rows, array.columns
    return array.rows, array.columns, -(-padded(unit.count) * unit.pitch(array) // WORD)


def _whole_lines(words: int) -> int:
    return -(-words // _LINE) * _LINE
