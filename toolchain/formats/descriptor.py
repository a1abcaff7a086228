"""One task descriptor: its words, read and written by register and field name."""

import difflib
import functools
import operator
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from ...hdl.errors import InputError
from ...hdl.registers import BLOCKS, FIELDS, HEADER, REGISTERS, Evidence, Field

__all__ = ["MAX_DESCRIPTOR_BYTES", "Descriptor", "Packet", "find_field", "parse_value"]

MAX_DESCRIPTOR_BYTES = 4 << FIELDS["Header.Size.NextSize"].width
_BASIC_HEADER_WORDS = HEADER.words - 1
_ADDRESS_MASK = 0x03FF_FFFC
_COUNT_SHIFT = 26
_HEADER_ADDRESSES = frozenset(HEADER.addresses.values())
_TDE = FIELDS["Header.Flags.TDE"]


class Packet(NamedTuple):
    """A burst of `words` register writes. `position` is the index of the word that opens it."""

    position: int
    address: int
    words: int


def find_field(key: str | int) -> Field:
    """The field that `key` names. A register's name or byte address stands for all its 32 bits."""
    if isinstance(key, int):
        if key & ~_ADDRESS_MASK:
            raise InputError(f"{key:#x} is no register address: a multiple of 4 below 0x4000000")
        return Field("", 0, 32, Evidence.UNKNOWN, "", address=key, path=f"{key:#x}")
    if key in FIELDS:
        return FIELDS[key]
    if key in REGISTERS:
        return Field("", 0, 32, Evidence.UNKNOWN, "", address=REGISTERS[key], path=key)
    names = {path.lower(): path for path in FIELDS}
    similar = [name for name in names if name.endswith("." + key.lower())]
    similar = similar or difflib.get_close_matches(key.lower()[:80], names, n=1)
    hint = f"; did you mean {names[similar[0]]}?" if similar else ""
    raise InputError(f"no register or field is named {key!r}{hint}")


def parse_value(key: str | int, text: str) -> int:
    """A whole number or a value's name. A floating field takes a number, or bits in hexadecimal."""
    field = find_field(key)
    names = {} if field.values is None else field.values.__members__
    if text.upper() in names:
        return names[text.upper()]
    try:
        if field.floating and not text.lower().startswith("0x"):
            code = "<e" if field.width == 16 else "<f"
            return int.from_bytes(struct.pack(code, float(text)), "little")
        return int(text, 0)
    except OverflowError:
        raise InputError(f"{text} is too large for {field.path}") from None
    except ValueError:
        wanted = "a number" if field.floating else " or ".join(["a whole number", *names])
        raise InputError(f"{field.path} takes {wanted}, not {text!r}") from None


@functools.lru_cache(maxsize=1 << 12)  # a program's tasks share most of their settings
def _setting(key: str | int, value: int) -> tuple[int, int, int]:
    """The register's address, its bits that stay, and those that `value` sets."""
    field = find_field(key)
    if not 0 <= value <= field.maximum:
        raise InputError(f"{field.path} must be from 0 to {field.maximum}, not {value}")
    if value % field.step:
        raise InputError(f"{field.path} must be a multiple of {field.step}, not {value}")
    return field.address, ~field.mask, field.insert(0, value)


def _packet(address: int, values: Sequence[int]) -> list[int]:
    return [(len(values) - 1) << _COUNT_SHIFT | address, *values]


@functools.lru_cache(maxsize=16)  # a program's descriptors come in very few forms
def _index(header_words: int, packets: tuple[Packet, ...], length: int) -> dict[int, int]:
    """For each register, the index of the last word that writes it."""
    index = {HEADER.address + 4 * i: i for i in range(header_words)}
    for position, address, words in packets:
        for i in range(min(words, length - position - 1)):
            if address + 4 * i not in _HEADER_ADDRESSES:  # out of a packet's reach
                index[address + 4 * i] = position + 1 + i
    return index


_BLANK = [0] * _BASIC_HEADER_WORDS + [
    word for block in BLOCKS for word in _packet(block.address, [0] * block.words)
]


class Descriptor:
    """A header and packets of register writes.

    `task["Common.InDim.Win"]` reads or writes a field; a register's name or address, as in
    `task["NE.MACCfg"]` or `task[0xC804]`, a whole word. Addresses, strides and sizes are in bytes.
    A register that no packet writes reads as zero, and setting it appends a packet.

    A new descriptor has the 628-byte form of Apple's compiler. A decoded one keeps its own packets,
    so that it encodes to the same bytes, however odd.
    """

    def __init__(self, fields: Mapping[str, int] | None = None) -> None:
        self._words = list(_BLANK)
        self._index: dict[int, int] | None = None
        self.update(fields or {})

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if len(data) % 4 or not 4 * _BASIC_HEADER_WORDS <= len(data) <= MAX_DESCRIPTOR_BYTES:
            raise InputError(
                f"a task descriptor is whole words, from {4 * _BASIC_HEADER_WORDS} to "
                f"{MAX_DESCRIPTOR_BYTES} bytes, not {len(data)} bytes"
            )
        task = cls()
        task._words = list(struct.unpack(f"<{len(data) // 4}I", data))
        if task.header_words > len(task._words):
            raise InputError("a task descriptor ends inside its header")
        return task

    def encode(self) -> bytes:
        return struct.pack(f"<{len(self._words)}I", *self._words)

    def copy(self) -> Self:
        return self.decode(self.encode())

    @property
    def size(self) -> int:
        """Length in bytes."""
        return 4 * len(self._words)

    @property
    def words(self) -> Sequence[int]:
        return self._words

    @property
    def header_words(self) -> int:
        return _BASIC_HEADER_WORDS + _TDE.extract(self._words[(_TDE.address - HEADER.address) // 4])

    def packets(self) -> Iterator[Packet]:
        """The packets in order. The last may claim more words than the descriptor holds."""
        position = self.header_words
        while position < len(self._words):
            word = self._words[position]
            packet = Packet(position, word & _ADDRESS_MASK, (word >> _COUNT_SHIFT) + 1)
            yield packet
            position += 1 + packet.words

    @property
    def overruns(self) -> bool:
        """Whether the last packet runs past the end."""
        return any(p.position + p.words >= len(self._words) for p in self.packets())

    def registers(self) -> dict[int, int]:
        """The final value of each register that the header or a packet writes, by address."""
        return {address: self._words[index] for address, index in self._positions().items()}

    def __getitem__(self, key: str | int) -> int:
        field = find_field(key)
        index = self._positions().get(field.address)
        return 0 if index is None else field.extract(self._words[index])

    def __setitem__(self, key: str | int, value: int) -> None:
        address, kept, bits = _setting(key, operator.index(value))
        if address not in self._positions():
            self._make_room(address)
        index, header_words = (
            self._positions()[address],
            address == _TDE.address and self.header_words,
        )
        self._words[index] = self._words[index] & kept | bits
        if header_words and self.header_words != header_words:  # add or drop the eleventh word
            extra = [0] * (self.header_words - _BASIC_HEADER_WORDS)
            self._words[_BASIC_HEADER_WORDS:header_words] = extra
            self._index = None

    def update(self, fields: Mapping[str, int]) -> None:
        for key, value in fields.items():
            self[key] = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Descriptor) and self._words == other._words

    def __repr__(self) -> str:
        return f"Descriptor({ {path: self[path] for path in FIELDS if self[path]} })"

    def _positions(self) -> Mapping[int, int]:
        if self._index is None:
            self._index = _index(self.header_words, tuple(self.packets()), len(self._words))
        return self._index

    def _make_room(self, address: int) -> None:
        if address in _HEADER_ADDRESSES:
            self[_TDE.path] = 1
            return
        if self.overruns or self.size + 8 > MAX_DESCRIPTOR_BYTES:
            raise InputError(f"the descriptor has no room for a write to {address:#x}")
        self._words += _packet(address, [0])
        self._index = None
