"""The vocabulary in which registers are described: blocks hold registers, registers hold fields."""

from collections.abc import Collection, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, IntEnum
from functools import cached_property

from amaranth.lib import data

from ..doc import Doc

__all__ = [
    "ASSUMED",
    "NAMED",
    "OURS",
    "PROGRAMS",
    "SILICON",
    "UNKNOWN",
    "Block",
    "Evidence",
    "Field",
    "Register",
]


class Evidence(Enum):
    """How the meaning of a field is known."""

    SILICON = "observed on silicon"
    PROGRAMS = "seen in Apple's programs"
    NAMED = "only the name is known"
    ASSUMED = "assumed by us"
    UNKNOWN = "meaning unknown"
    OURS = "our own addition"


SILICON, PROGRAMS, NAMED, ASSUMED, UNKNOWN, OURS = Evidence


@dataclass(frozen=True)
class Field:
    """`width` bits of a register, from bit `lsb` up.

    An `aligned` field is an address, stride or size whose low `lsb` bits are implied zeros. The RTL
    sees the bits that exist (lines or granules); `extract` and `insert` deal in bytes.
    A task that uses the field faults unless it holds a `legal` value: one of those `allowed`, or
    else of its named `values`. `address` and `path` are filled in by the field's block.
    """

    name: str
    lsb: int
    width: int
    evidence: Evidence
    meaning: str
    _: KW_ONLY
    aligned: bool = False
    floating: bool = False  # holds the bits of an fp16 or fp32 number
    values: type[IntEnum] | None = None
    allowed: Collection[int] | None = None
    address: int = 0
    path: str = ""

    @property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.lsb

    @property
    def shape(self) -> Doc:
        """For the RTL, so that waveforms name the field's values and listings give its meaning."""
        return Doc(self.values or self.width, self.meaning)

    @property
    def legal(self) -> Collection[int]:
        return self.allowed or tuple(self.values or ()) or range(0, self.maximum + 1, self.step)

    @property
    def step(self) -> int:
        """Every value of the field is a multiple of this."""
        return 1 << self.lsb if self.aligned else 1

    @property
    def maximum(self) -> int:
        return ((1 << self.width) - 1) * self.step

    def extract(self, word: int) -> int:
        """The field's value in its register's `word`."""
        return ((word & self.mask) >> self.lsb) * self.step

    def insert(self, word: int, value: int) -> int:
        """`word` with the field set to `value`, which must fit."""
        return word & ~self.mask | (value // self.step) << self.lsb


@dataclass(frozen=True, init=False)
class Register:
    """A 32-bit register at `offset` bytes into its block, or an array of `count` of them."""

    name: str
    offset: int
    fields: tuple[Field, ...]
    count: int | None

    def __init__(self, name: str, offset: int, *fields: Field, count: int | None = None) -> None:
        vars(self).update(name=name, offset=offset, fields=fields, count=count)

    @property
    def words(self) -> int:
        return self.count or 1

    @property
    def layout(self) -> data.Layout:
        word = data.FlexibleLayout(32, {f.name: data.Field(f.shape, f.lsb) for f in self.fields})
        return word if self.count is None else data.ArrayLayout(word, self.count)

    @property
    def shape(self) -> Doc:
        return Doc(self.layout, f"a register that holds {', '.join(f.name for f in self.fields)}")

    def instances(self) -> Iterator[tuple[str, int]]:
        """The name and offset of each word."""
        for index in range(self.words):
            name = self.name if self.count is None else f"{self.name}[{index}]"
            yield name, self.offset + 4 * index


@dataclass(frozen=True, init=False)
class Block:
    """The registers of one hardware block, from byte address `address` up."""

    name: str
    address: int
    meaning: str
    registers: tuple[Register, ...]

    def __init__(self, name: str, address: int, meaning: str, *registers: Register) -> None:
        vars(self).update(name=name, address=address, meaning=meaning, registers=registers)

    @property
    def words(self) -> int:
        return max(register.offset // 4 + register.words for register in self.registers)

    @property
    def layout(self) -> data.Layout:
        """Word `i` of the layout is the register at `address + 4 * i`."""
        members = {r.name: data.Field(r.shape, 8 * r.offset) for r in self.registers}
        return data.FlexibleLayout(32 * self.words, members)

    @cached_property
    def addresses(self) -> dict[str, int]:
        """The byte address of each register, by `Block.Register` name."""
        return {
            f"{self.name}.{name}": self.address + offset
            for register in self.registers
            for name, offset in register.instances()
        }

    @cached_property
    def fields(self) -> dict[str, Field]:
        """Each field with its address, by `Block.Register.Field` name."""
        placed = (
            replace(field, address=self.address + offset, path=f"{self.name}.{name}.{field.name}")
            for register in self.registers
            for name, offset in register.instances()
            for field in register.fields
        )
        return {field.path: field for field in placed}
