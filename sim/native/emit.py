"""The C source of a model: structures and functions for each unit, and the table of slots."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..signals import Slot
from .blocks import CHILDREN_AWAKE, Block, partition
from .expressions import Expressions, is_mask, number
from .functions import BlockFunction, indented
from .graph import walk
from .storage import WORD, Array, Port, Word, ones, padded
from .unit import Phase, Unit, Write

__all__ = ["emit"]

_HERE = Path(__file__).parent


def emit(top: Unit, slots: Sequence[Slot]) -> str:
    """`slots` starts with the ports, in the order of `top.ports`."""
    blocks = {unit: partition(unit) for unit in walk([top], lambda unit: unit.children)}
    readers: Counter[Word] = Counter()
    for block in (block for each in blocks.values() for block in each):
        if block.phase is not Phase.WATCH:
            readers.update(dict.fromkeys(block.reads, block.bit))

    lines = [(_HERE / "prelude.h").read_text()]
    for unit in blocks:
        lines += _UnitSource(unit, blocks[unit], readers).lines()
    lines += [
        "struct model { struct top top; struct top_ports ports; void *allocation; u64 watched; };",
        "struct slot { size_t offset; u32 width, lane, pitch; u64 readers; };",
        f"enum {{ PORT_SLOTS = {len(top.ports)} }};",
        "static const struct slot slots[] = {",
        *indented([_slot(port, "ports", 0, readers) for port in top.ports.values()]),
        *indented([_slot(*_find(top, slot), readers) for slot in slots[len(top.ports) :]]),
        "};",
        (_HERE / "interface.c").read_text(),
    ]
    return "\n".join(lines)


def _find(unit: Unit, slot: Slot) -> tuple[Port, str, int]:
    """A watched signal's port, the member of the model that holds it, and the copy's number."""
    state, ports, copy = "top", "ports", 0
    for array, copy in slot.copies:
        unit = next(child for child in unit.children if child.origin is array)
        state, ports = f"{state}.{unit.name}[{copy}]", f"{state}.{unit.name}_ports"
    return unit.watched[id(slot.signal)], ports, copy


def _slot(port: Port, ports: str, copy: int, readers: Counter[Word]) -> str:
    if not port.arrays:
        return "{0},"
    array, awake = port.arrays[0], 0
    for word in port.inner:
        awake |= readers[word]
    row, column_bytes = (0, array.columns * WORD // 8) if array.pitch else (copy, 0)
    offset = f"offsetof(struct model, {ports}.{array.name}[{row}])"
    return f"{{{offset}, {port.width}, {copy}, {column_bytes}, {number(awake)}}},"


class _UnitSource:
    """Each unit has four functions, which call its blocks and those of its children.

    `edge` advances one copy by a cycle, `output` brings its outputs up to date, `watch` fills in
    its watched signals and `init` gives it its power-up state. One call covers all the lanes of a
    vector unit.
    """

    def __init__(self, unit: Unit, blocks: list[Block], readers: Counter[Word]) -> None:
        self.unit = unit
        self.blocks = blocks
        self.readers = readers
        self.c = Expressions(unit)
        self.parameters = (
            f"struct {unit.name} *restrict s, struct {unit.name}_ports *restrict p, int copy"
        )

    def lines(self) -> Iterator[str]:
        yield from self._structures()
        for block in self.blocks:
            body = BlockFunction(self.unit, block, self.readers.__getitem__, self.c).body()
            yield f"BLOCK struct update *{self._name(block)}({self.parameters}, struct update *log) {{"
            yield from indented([*body, "return log;"])
            yield "}"
        for name, steps in (
            ("output", self._run(Phase.OUTPUT)),
            ("edge", self._edge()),
            ("watch", self._watch()),
            ("init", self._init()),
        ):
            yield f"static inline void {self.unit.name}_{name}({self.parameters}) {{"
            yield from indented(steps)
            yield "}"

    def _name(self, block: Block) -> str:
        return f"{self.unit.name}_{block.phase.value}{block.bit.bit_length() - 1}"

    def _structures(self) -> Iterator[str]:
        unit, bits = self.unit, self.c.bits
        yield f"struct {unit.name}_ports {{"
        yield "    u64 wake_copies, wake_parent;"
        yield from (f"    u64 {a.name}[{a.rows}][{a.columns}];" for a in unit.port_arrays)
        yield "    u64 spare[2];"
        yield "};"
        yield f"struct {unit.name} {{"
        yield "    u64 awake;"
        for a in sorted(unit.arrays, key=lambda array: array.rows):  # registers stay together
            lanes = f"[{padded(unit.count)} / LANES{bits}]" * a.varying
            yield f"    {f'v{bits}' if a.varying else 'u64'} {a.name}[{a.rows}][{a.columns}]{lanes};"
        for child in unit.children:
            yield f"    struct {child.name}_ports {child.name}_ports;"
            yield f"    struct {child.name} {child.name}[{_instances(child)}];"
        yield "};"

    def _run(self, phase: Phase) -> Iterator[str]:
        """Calls the blocks of a phase that are awake. They sleep until they are woken again."""
        blocks = [block for block in self.blocks if block.phase is phase]
        writes = (
            e for b in blocks for e in b.effects if isinstance(e, Write) and e.word in b.deferred
        )
        yield f"struct update first[{1 + len(list(writes))}], *log = first;"
        yield f"u64 awake = s->awake & {number(sum(block.bit for block in blocks))};"
        yield "s->awake ^= awake;"
        for block in blocks:
            yield f"if (awake & {number(block.bit)}) log = {self._name(block)}(s, p, copy, log);"
        yield "commit(first, log);"

    def _edge(self) -> Iterator[str]:
        yield f"s->awake &= ~{number(CHILDREN_AWAKE)};"
        yield from self._run(Phase.EDGE)
        for child in self.unit.children:
            ports = f"s->{child.name}_ports"
            yield f"for (int k = 0; k < {_instances(child)}; k++)"
            yield f"    if (s->{child.name}[k].awake |= {ports}.wake_copies) {{"
            yield f"        {_call(child, 'edge')}"
            yield f"        {_call(child, 'output')}"
            yield f"        s->awake |= s->{child.name}[k].awake ? {number(CHILDREN_AWAKE)} : 0;"
            yield "    }"
            yield f"s->awake |= {ports}.wake_parent;"
            yield f"{ports}.wake_copies = {ports}.wake_parent = 0;"

    def _watch(self) -> Iterator[str]:
        for block in self.blocks:
            if block.phase is Phase.WATCH:
                yield f"{self._name(block)}(s, p, copy, NULL);"
        for child in self.unit.children:
            yield f"for (int k = 0; k < {_instances(child)}; k++) {_call(child, 'watch')}"

    def _init(self) -> Iterator[str]:
        yield f"s->awake = {number(sum(b.bit for b in self.blocks if b.phase is not Phase.WATCH))};"
        for array in self.unit.arrays:
            if any(array.init):
                yield from self._fill(array)
        for child in self.unit.children:
            yield f"for (int k = 0; k < {_instances(child)}; k++) {{"
            yield from indented([_call(child, "init"), _call(child, "output")])
            yield "}"

    def _fill(self, array: Array) -> Iterator[str]:
        rows = [row & ones(array.width) for row in array.init]
        words = (
            row >> WORD * column & ones(WORD) for row in rows for column in range(array.columns)
        )
        yield f"static const u64 {array.name}[] = {{{', '.join(map(number, words))}}};"
        if not array.varying:
            yield f"memcpy(s->{array.name}, {array.name}, sizeof {array.name});"
            return
        bits, columns = self.c.bits, array.columns
        sign = f"k % {columns} == {columns - 1} ? -1 : 1" if is_mask(array.width % WORD) else "1"
        yield f"for (int k = 0; k < {len(rows) * columns}; k++)"
        yield f"    for (int i = 0; i * LANES{bits} < {self.unit.count}; i++)"
        word = f"s->{array.name}[k / {columns}][k % {columns}][i]"
        yield f"        {word} = splat{bits}({array.name}[k] * ({sign}));"


def _instances(unit: Unit) -> int:
    return 1 if unit.vector else unit.count


def _call(child: Unit, function: str) -> str:
    return f"{child.name}_{function}(&s->{child.name}[k], &s->{child.name}_ports, k);"
