"""The flags that tell which blocks must run, because a word that they read has changed.

A unit's `awake` has a bit for each of its blocks and instances. The bits of a group of instances
stand side by side, so one operation wakes several blocks for any of those instances.
That pattern of words is repeated twice for each number of a gate (see gates.py): once for the
changes behind the gate, and once for whether it is open.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .blocks import Block
from .gates import MOST_GATES, find_gates
from .storage import GROUP, WORD, Array, Word, ones
from .unit import Child, Copies, Phase, Unit

__all__ = ["Flag", "Flags", "groups", "span"]


def span(unit: Copies) -> int:
    """How many of a unit's instances form a group."""
    return 1 if unit.instances == 1 else GROUP


def groups(unit: Copies) -> int:
    return -(-unit.instances // span(unit))


class Flag(NamedTuple):
    """The bit of a block for its unit's first instance. Each further group has the next word."""

    unit: Copies
    word: int
    bit: int


class Flags:
    def __init__(self, unit: Unit, blocks: list[Block]) -> None:
        self.unit = unit
        self.of: dict[Block, Flag] = {}
        self.initial: list[int] = []  # every block awake
        self._readers: defaultdict[Word, list[Flag]] = defaultdict(list)
        for phase in Phase:  # each starts a word of its own
            bit = WORD
            for block in (block for block in blocks if block.phase is phase):
                if bit == WORD:
                    word, bit = len(self.initial), 0
                    self.initial += [0] * groups(unit)
                self._add(block, Flag(unit, word, bit))
                bit += span(unit)
        self.words = len(self.initial) * (1 + 2 * MOST_GATES)
        self.gates = {block: find_gates(unit, block) for block in self.of}
        for child in unit.children:
            for name, port in child.ports.items():
                for inner, flags in zip(port.inner, child.face.readers[name], strict=True):
                    self._readers[inner] = [Flag(child, *flag) for flag in flags]
        for block, flag in self.of.items():
            gated = self.gates[block].values()
            for gate, behind in enumerate(gated):
                for read in behind:
                    self._readers[read].append(flag._replace(word=self.changed(flag.word, gate)))
            for read in block.reads.difference(*gated):
                self._readers[read].append(flag)

    def changed(self, word: int, gate: int) -> int:
        return word + len(self.initial) * (1 + 2 * gate)

    def opened(self, word: int, gate: int) -> int:
        return word + len(self.initial) * (2 + 2 * gate)

    def _add(self, block: Block, flag: Flag) -> None:
        self.of[block] = flag
        for group, members in enumerate(_by_group(flag.unit, range(flag.unit.instances))):
            self.initial[flag.word + group] |= members << flag.bit

    def readers(self, words: Iterable[Word]) -> list[Flag]:
        return [flag for word in words for flag in self._readers[word]]

    def wake(self, words: Sequence[Word]) -> str:
        """The statements that wake the readers of some words that the unit has written.

        The variable `bit` has a bit for each instance in the writer's group `g` that changed them.
        Only the parent knows who reads an output, so it defines a macro for each.
        """
        word = words[0]
        if word.peers and not word.child:
            names = dict.fromkeys(_macro(self.unit, each.array) for each in words)
            return "".join(f" {name}" for name in names if self.unit.origin)
        readers = self.readers(seen for word in words for seen in word.peers or [word])
        awake = f"d->{word.child}.awake" if word.child else "f->awake"
        row = word.row if word.child and word.array.rows > 1 else None
        return self._statements(self.unit, readers, awake, row)

    def macros(self, child: Child) -> Iterator[str]:
        """The ones with which a child's outputs wake this unit, whose face it knows as `up`."""
        for port in (port for name, port in child.ports.items() if name not in child.feeds):
            for array in port.arrays:
                readers = self.readers(word for word, _ in port.outer if word.array is array)
                wake = self._statements(child, readers, "up->awake", None)
                yield f"#define {_macro(child, array)}{wake}"

    def _statements(self, writer: Copies, readers: list[Flag], awake: str, row: int | None) -> str:
        return "".join(
            f" {statement};"
            for at, bits in self.patterns(readers).items()
            for statement in _wake(writer, readers[0].unit, row, awake, at, bits)
        )

    @staticmethod
    def patterns(flags: Iterable[Flag]) -> dict[int, int]:
        """Some flags, as bits by their words."""
        patterns: defaultdict[int, int] = defaultdict(int)
        for flag in flags:
            patterns[flag.word] |= 1 << flag.bit
        return dict(sorted(patterns.items()))


def _macro(unit: Copies, array: Array) -> str:
    return f"WAKE_{unit.name}_{array.name}"


def _wake(
    writer: Copies, reader: Copies, row: int | None, awake: str, at: int, bits: int
) -> Iterator[str]:
    pattern = f"{bits:#x}ull"
    if reader.instances == 1:
        yield f"{awake}[{at}] |= {pattern}"
    elif reader.instances == writer.instances:
        yield f"{awake}[{at} + g] |= bit * {pattern}"
    elif writer.instances == 1:
        for group, members in enumerate(_by_group(reader, _rows(reader, row))):
            yield from [f"{awake}[{at + group}] |= {members * bits:#x}ull"] * bool(members)
    elif reader.instances > writer.instances:
        rows = _rows(reader, row)
        yield f"wake(&{awake}[{at}], {pattern}, k * {reader.count} + {rows[0]}, {len(rows)})"
    else:
        yield f"wake(&{awake}[{at}], {pattern}, k / {writer.count}, 1)"


def _rows(unit: Copies, row: int | None) -> range:
    return range(unit.count) if row is None else range(row, row + 1)


def _by_group(unit: Copies, instances: range) -> list[int]:
    bits, size = ones(len(instances)) << instances.start, span(unit)
    return [bits >> size * group & ones(size) for group in range(groups(unit))]
