"""Where bits live between cycles: arrays of words, and the ports made of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

__all__ = [
    "GROUP",
    "HALF",
    "NARROW",
    "WORD",
    "Array",
    "Port",
    "Word",
    "chunks",
    "identifier",
    "ones",
    "padded",
]

WORD = 64
NARROW = 32  # bits in the elements of most vectors
HALF = 16  # in those of control logic
GROUP = 16  # the most copies in a vector
_PITCHES = (1, 8, 16, 32)  # element sizes that a vector can load from and store to packed words


def ones(width: int) -> int:
    return (1 << width) - 1


def chunks(width: int, size: int = WORD) -> list[range]:
    """The bit positions of a value, cut into words."""
    return [range(low, min(low + size, width)) for low in range(0, width, size)]


def identifier(text: str) -> str:
    """What is left of a name in C. It is only a hint, so it must start with something unique."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text)[:40]


def padded(count: int) -> int:
    """`count` copies, rounded up to whole vectors."""
    return -(-count // GROUP) * GROUP


@dataclass(eq=False)
class Array:
    """A member of a C structure: a register, a memory or a port."""

    name: str
    rows: int
    width: int
    init: Sequence[int] = ()  # one whole row each; missing rows are zero
    varying: bool = False  # the copies' values lie side by side, as the elements of vectors
    pitch: int = 0  # for a varying port, the bits from one copy to the next

    @property
    def columns(self) -> int:
        return len(chunks(self.width))

    @property
    def holds_masks(self) -> bool:
        """A varying bit fills its element with ones or zeros, so that it loads as it is used."""
        return self.varying and self.width == 1 and not self.pitch


@dataclass(eq=False)
class Word:
    """A column of an array, as one unit sees it. Changes are tracked word by word.

    The two sides of a port have words of their own, and each lists the other's as `peers`. The
    parent's have a `row`, and name the `child` whose port it is.
    """

    array: Array
    column: int
    width: int
    row: int = 0
    child: str = ""
    half: int | None = None  # 0 or 1, if it is only the lower or upper half of a port's column
    peers: list["Word"] = field(default_factory=list, repr=False)

    @property
    def varying(self) -> bool:
        return self.array.varying and not self.child

    def follows(self, other: "Word") -> bool:
        """Whether it lies right behind another word."""
        gap = (self.row - other.row) * self.array.columns + self.column - other.column
        return self.array is other.array and gap == 1


class Port:
    """The storage for one input or output of all the copies of a unit.

    `inner` are the words that a copy sees, lowest first. `outer` are those that the parent sees,
    each with the place of every one of its bits in the copies' concatenated values (None for
    padding). A `vector` port is cut into columns of 32 bits or less, each packed across copies.
    A unit whose words have a `size` of 16 bits sees the halves of such a column.
    """

    def __init__(
        self, unit: str, name: str, width: int, count: int, vector: bool, size: int
    ) -> None:
        self.name = name
        self.width = width
        self.count = count
        self.vector = vector
        self.size = size
        self.arrays: list[Array] = []
        self.inner: list[Word] = []
        self.outer: list[tuple[Word, Sequence[int | None]]] = []
        if vector:
            for index, bits in enumerate(chunks(width, _PITCHES[-1])):
                self._add_packed(unit, f"{name}_{index}", bits)
        elif width:
            self._add_rows(unit, name)

    def _add_rows(self, unit: str, name: str) -> None:
        array = Array(name, self.count, self.width)
        self.arrays.append(array)
        for column, bits in enumerate(chunks(self.width)):
            self.inner.append(Word(array, column, len(bits)))
            for row in range(self.count):
                places = [row * self.width + bit for bit in bits]
                self._expose(Word(array, column, len(bits), row, unit), places, self.inner[-1:])

    def _add_packed(self, unit: str, name: str, bits: range) -> None:
        pitch = next(pitch for pitch in _PITCHES if pitch >= len(bits))
        array = Array(name, 1, padded(self.count) * pitch, varying=True, pitch=pitch)
        self.arrays.append(array)
        parts = chunks(len(bits), self.size)
        inner = [Word(array, 0, len(part)) for part in parts]
        for half, word in enumerate(inner if len(inner) > 1 else ()):
            word.half = half
        self.inner += inner
        places = [
            copy * self.width + bits[bit] if bit < len(bits) else None
            for copy in range(self.count)
            for bit in range(pitch)
        ]
        for column, span in enumerate(chunks(len(places))):
            word = Word(array, column, WORD, child=unit)
            self._expose(word, places[span.start : span.stop], inner)

    def _expose(self, word: Word, places: Sequence[int | None], inner: list[Word]) -> None:
        word.peers += inner
        for each in inner:
            each.peers.append(word)
        self.outer.append((word, places))
