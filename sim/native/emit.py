"""The C source of a model: structures and functions for each unit, and the table of slots."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from ..harness.signals import Slot
from .blocks import FLAG_BITS, Block, partition
from .expressions import Expressions, is_mask, number
from .functions import BlockFunction, flag_words, indented
from .graph import walk
from .storage import WORD, Array, Port, Word, ones, padded
from .unit import Phase, Unit

__all__ = ["emit"]

_HERE = Path(__file__).parent


def emit(top: Unit, slots: Sequence[Slot]) -> str:
    """`slots` starts with the ports, in the order of `top.ports`."""
    blocks = {unit: partition(unit) for unit in walk([top], lambda unit: unit.children)}
    readers: Counter[Word] = Counter()
    for block in (block for each in blocks.values() for block in each):
        if block.phase is not Phase.WATCH:
            readers.update(dict.fromkeys(block.reads, 1 << block.number))

    lines = [(_HERE / "prelude.h").read_text()]
    for unit in blocks:
        lines += _UnitSource(unit, blocks[unit], readers).lines()
    lines += [
        "struct slot { size_t offset; u32 width, lane, column_bytes, readers[top_FLAGS]; };",
        "struct design { struct top top; struct top_ports ports; };",
        f"enum {{ PORT_SLOTS = {len(top.ports)} }};",
        "static const struct slot slots[] = {",
        *indented(_slot(port, "ports", 0, readers) for port in top.ports.values()),
        *indented(_slot(*_find(top, slot), readers) for slot in slots[len(top.ports) :]),
        "};",
        (_HERE / "interface.c").read_text(),
    ]
    return "\n".join(lines)


def _find(unit: Unit, slot: Slot) -> tuple[Port, str, int]:
    """A watched signal's port, the member of the design that holds it, and the copy's number."""
    state, ports, copy = "top", "ports", 0
    for array, copy in slot.copies:
        unit = next(child for child in unit.children if child.origin is array)
        state, ports = f"{state}.{unit.name}[{copy}]", f"{state}.{unit.name}_ports"
    return unit.watched[id(slot.signal)], ports, copy


def _slot(port: Port, ports: str, copy: int, readers: Counter[Word]) -> str:
    if not port.arrays:
        return "{0},"
    array, blocks = port.arrays[0], 0
    for word in port.inner:
        blocks |= readers[word]
    row, column_bytes = (0, array.columns * WORD // 8) if array.pitch else (copy, 0)
    offset = f"offsetof(struct design, {ports}.{array.name}[{row}])"
    flags = ", ".join(map(hex, flag_words(blocks) or [0]))
    return f"{{{offset}, {port.width}, {copy}, {column_bytes}, {{{flags}}}}},"


class _UnitSource:
    """Each unit has four functions, which call its blocks and those of its children.

    `edge` advances one copy by a cycle, `output` brings its outputs up to date, `watch` fills in
    its watched signals and `init` gives it its power-up state. One call covers all the lanes of a
    vector unit. The last word of `awake` is set while any of the unit's children is awake.
    """

    def __init__(self, unit: Unit, blocks: list[Block], readers: Counter[Word]) -> None:
        self.unit = unit
        self.blocks = blocks
        self.readers = readers
        self.c = Expressions(unit)
        self.flags = max((block.number // FLAG_BITS + 1 for block in blocks), default=0) + 1

    def lines(self) -> Iterator[str]:
        name = self.unit.name
        parameters = f"struct {name} *s, struct {name}_ports *p, int copy"
        yield from self._structures()
        bodies = [BlockFunction(b, self.readers.__getitem__, self.c).body() for b in self.blocks]
        for value, constant in self.c.constants.items():
            yield f"CONSTANT({self.c.bits}, {constant}, {number(value)});"
        for block, body in zip(self.blocks, bodies, strict=True):
            groups = sorted({re.sub(r"[^A-Za-z0-9.]", "_", each.group) for each in block.effects})
            yield f"/* {' '.join(groups)} */"
            if block.deferred:
                log = "struct update *"
                yield f"BLOCK {log}{self._name(block)}({parameters}, {log}log) {{"
            else:
                parent = ", u32 *parent" * (block.phase is Phase.OUTPUT)
                yield f"BLOCK void {self._name(block)}({parameters}{parent}) {{"
            yield from indented(body + ["return log;"] * bool(block.deferred))
            yield "}"
        for signature, steps in (
            (f"output({parameters}, u32 *parent)", self._run(Phase.OUTPUT)),
            (f"edge({parameters})", self._edge()),
            (f"watch({parameters})", self._watch()),
            (f"init({parameters})", self._init()),
        ):
            yield f"static inline void {name}_{signature} {{"
            yield from indented(steps)
            yield "}"

    def _name(self, block: Block) -> str:
        return f"{self.unit.name}_{block.phase.value}{block.number}"

    def _call(self, block: Block) -> str:
        if block.deferred:
            return f"log = {self._name(block)}(s, p, copy, log);"
        return f"{self._name(block)}(s, p, copy{', parent' * (block.phase is Phase.OUTPUT)});"

    def _structures(self) -> Iterator[str]:
        unit, bits = self.unit, self.c.bits
        yield f"enum {{ {unit.name}_FLAGS = {self.flags} }};"
        yield f"struct {unit.name}_ports {{"
        yield f"    u32 wake[{self.flags}]; /* in every copy */"
        yield from (f"    u64 {a.name}[{a.rows}][{a.columns}];" for a in unit.port_arrays)
        yield "    u64 spare[2];"
        yield "};"
        yield f"struct {unit.name} {{"
        yield f"    u32 awake[{self.flags}];"
        for a in sorted(unit.arrays, key=lambda array: array.rows):  # registers stay together
            lanes = f"[{padded(unit.count)} / LANES{bits}]" * a.varying
            element = f"v{bits}" if a.varying else "u64"
            yield f"    {element} {a.name}[{a.rows}][{a.columns}]{lanes};"
        for child in unit.children:
            yield f"    struct {child.name}_ports {child.name}_ports;"
            yield f"    struct {child.name} {child.name}[{_instances(child)}];"
        yield "};"

    def _run(self, phase: Phase) -> Iterator[str]:
        """Calls the blocks of a phase that are awake, which then sleep until they are woken.

        A wire wakes its readers in the same cycle. Anything else wakes them for the next.
        """
        blocks = (block for block in self.blocks if block.phase is phase)
        words = {
            word: list(each) for word, each in groupby(blocks, lambda b: b.number // FLAG_BITS)
        }
        if phase is not Phase.WIRE:
            yield from (f"u32 awake{w} = s->awake[{w}]; s->awake[{w}] = 0;" for w in words)
        for word, members in words.items():
            awake = f"s->awake[{word}]" if phase is Phase.WIRE else f"awake{word}"
            yield f"if ({awake}) {{"
            yield from (
                f"    if ({awake} & {1 << b.number % FLAG_BITS:#x}) {self._call(b)}"
                for b in members
            )
            yield from [f"    {awake} = 0;"] * (phase is Phase.WIRE)
            yield "}"

    def _edge(self) -> Iterator[str]:
        yield from self._run(Phase.WIRE)
        writes = sum(w in b.deferred for b in self.blocks for e in b.effects for w in e.writes)
        yield f"struct update first[{1 + writes}], *log = first;"
        yield from self._run(Phase.EDGE)
        yield "commit(first, log);"
        yield "u32 busy = 0;"
        for child in self.unit.children:
            ports, awake = f"s->{child.name}_ports", f"s->{child.name}[k].awake"
            yield f"for (int k = 0; k < {_instances(child)}; k++)"
            yield f"    if (wake({awake}, {ports}.wake, {child.name}_FLAGS)) {{"
            yield f"        {_child_call(child, 'edge')}"
            yield f"        {_child_call(child, 'output')}"
            yield f"        busy |= is_awake({awake}, {child.name}_FLAGS);"
            yield "    }"
            yield f"memset({ports}.wake, 0, sizeof {ports}.wake);"
        yield f"s->awake[{self.flags - 1}] = busy;"

    def _watch(self) -> Iterator[str]:
        yield from (self._call(block) for block in self.blocks if block.phase is Phase.WATCH)
        for child in self.unit.children:
            yield f"for (int k = 0; k < {_instances(child)}; k++) {_child_call(child, 'watch')}"

    def _init(self) -> Iterator[str]:
        blocks = sum(1 << b.number for b in self.blocks if b.phase is not Phase.WATCH)
        yield from (f"s->awake[{at}] = {bits:#x};" for at, bits in enumerate(flag_words(blocks)))
        yield f"s->awake[{self.flags - 1}] = 1;"
        for array in self.unit.arrays:
            if any(array.init):
                yield from self._fill(array)
        for child in self.unit.children:
            yield f"for (int k = 0; k < {_instances(child)}; k++) {{"
            yield from indented([_child_call(child, "init"), _child_call(child, "output")])
            yield "}"

    def _fill(self, array: Array) -> Iterator[str]:
        bits, columns = self.c.bits, array.columns
        rows = [row & ones(array.width) for row in array.init]
        words = [row >> WORD * column & ones(WORD) for row in rows for column in range(columns)]
        if array.varying and is_mask(array.width % WORD):
            words[columns - 1 :: columns] = [
                bit * ones(WORD) for bit in words[columns - 1 :: columns]
            ]
        yield f"static const u64 {array.name}[] = {{{', '.join(map(number, words))}}};"
        if array.varying:
            word = f"s->{array.name}[k / {columns}][k % {columns}][i]"
            yield f"for (int k = 0; k < {len(words)}; k++)"
            yield f"    for (int i = 0; i * LANES{bits} < {self.unit.count}; i++)"
            yield f"        {word} = splat{bits}({array.name}[k]);"
        else:
            yield f"memcpy(s->{array.name}, {array.name}, sizeof {array.name});"


def _instances(unit: Unit) -> int:
    return 1 if unit.vector else unit.count


def _child_call(child: Unit, function: str) -> str:
    parent = ", s->awake" * (function == "output")
    return f"{child.name}_{function}(&s->{child.name}[k], &s->{child.name}_ports, k{parent});"
