"""The flags that tell which blocks must run, because a word that they read has changed.

`awake` has a bit for each block and each instance of its unit. The bits of a group of instances
stand side by side, so one operation wakes several blocks for any of those instances.
That pattern of words is repeated twice for each number of a gate (see gates.py): once for the
changes behind the gate, and once for whether it is open.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .blocks import Block
from .gates import MOST_GATES, find_gates
from .storage import GROUP, WORD, Word, ones
from .unit import Phase, Unit

__all__ = ["Flag", "Flags", "groups", "span"]


def span(unit: Unit) -> int:
    """How many of a unit's instances form a group."""
    return 1 if unit.instances == 1 else GROUP


def groups(unit: Unit) -> int:
    return -(-unit.instances // span(unit))


class Flag(NamedTuple):
    """The bit of a block for its unit's first instance. Each further group has the next word."""

    unit: Unit
    word: int
    bit: int


class Flags:
    def __init__(self, blocks: dict[Unit, list[Block]]) -> None:
        self.of: dict[Block, Flag] = {}
        self.initial: list[int] = []  # every block awake
        self._readers: defaultdict[Word, list[Flag]] = defaultdict(list)
        for unit, members in blocks.items():
            for phase in Phase:  # each starts a word of its own
                bit = WORD
                for block in (block for block in members if block.phase is phase):
                    if bit == WORD:
                        word, bit = len(self.initial), 0
                        self.initial += [0] * groups(unit)
                    self._add(block, Flag(unit, word, bit))
                    bit += span(unit)
        self.words = len(self.initial) * (1 + 2 * MOST_GATES)
        self.gates = {block: find_gates(flag.unit, block) for block, flag in self.of.items()}
        for block, flag in self.of.items():
            woken = dict.fromkeys(block.reads, flag)
            for gate, behind in enumerate(self.gates[block].values()):
                woken |= dict.fromkeys(behind, flag._replace(word=self.changed(flag.word, gate)))
            for read, each in woken.items():
                self._readers[read].append(each)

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

    def wake(self, writer: Unit, words: Sequence[Word]) -> str:
        """The statements that wake the readers of some words, which one unit reads.

        The variable `bit` has a bit for each instance in the writer's group `g` that changed them.
        """
        readers = self.readers(seen for word in words for seen in word.peers or [word])
        if not readers:
            return ""
        reader, word = readers[0].unit, words[0]
        row = word.row if word.child and word.array.rows > 1 else None
        return "".join(
            f" {statement};"
            for at, bits in self.patterns(readers).items()
            for statement in _wake(writer, reader, row, at, bits)
        )

    @staticmethod
    def patterns(flags: Iterable[Flag]) -> dict[int, int]:
        """Some flags, as bits by their words."""
        patterns: defaultdict[int, int] = defaultdict(int)
        for flag in flags:
            patterns[flag.word] |= 1 << flag.bit
        return dict(sorted(patterns.items()))


def _wake(writer: Unit, reader: Unit, row: int | None, at: int, bits: int) -> Iterator[str]:
    pattern = f"{bits:#x}ull"
    if reader.instances == 1:
        yield f"d->awake[{at}] |= {pattern}"
    elif reader.instances == writer.instances:
        yield f"d->awake[{at} + g] |= bit * {pattern}"
    elif writer.instances == 1:
        for group, members in enumerate(_by_group(reader, _rows(reader, row))):
            yield from [f"d->awake[{at + group}] |= {members * bits:#x}ull"] * bool(members)
    elif reader.instances > writer.instances:
        rows = _rows(reader, row)
        yield f"wake(&d->awake[{at}], {pattern}, k * {reader.count} + {rows[0]}, {len(rows)})"
    else:
        yield f"wake(&d->awake[{at}], {pattern}, k / {writer.count}, 1)"


def _rows(unit: Unit, row: int | None) -> range:
    return range(unit.count) if row is None else range(row, row + 1)


def _by_group(unit: Unit, instances: range) -> list[int]:
    bits, size = ones(len(instances)) << instances.start, span(unit)
    return [bits >> size * group & ones(size) for group in range(groups(unit))]
