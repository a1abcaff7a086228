"""The C for one unit: its structures, a function for each block, and those that call them."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from .blocks import Block, partition
from .expressions import Expressions, number
from .flags import Flags, groups, span
from .functions import BlockFunction, indented
from .layout import Layout
from .storage import WORD, Array, ones
from .unit import Check, Face, Phase, Unit

__all__ = ["Code", "UnitSource"]

_BYTE = 8


class Code(NamedTuple):
    """`blocks` need only `body` and the faces of the unit and its children. `glue` needs all."""

    face: str
    body: str
    blocks: list[str]
    macros: str  # for the children's glue
    glue: str
    checks: bool  # whether it has assertions


class UnitSource:
    """The glue has four functions, which cover all the unit's instances and their children.

    `edge` advances them by a cycle, and `output` brings their outputs up to date. `refresh` wakes
    everything and does that from the innermost unit outwards, and `init` gives the power-up state.
    """

    def __init__(self, unit: Unit, parent: str | None) -> None:
        self.unit = unit
        self.parent = parent
        self.blocks = partition(unit)
        self.flags = Flags(unit, self.blocks)
        self.layout = Layout(unit, self.flags.words)
        self.c = Expressions(unit, self.layout)
        self.names = {b: f"{unit.name}_{b.phase.value}{at}" for at, b in enumerate(self.blocks)}

    def face(self) -> Face:
        unit, ports = self.unit, self.unit.ports.items()
        readers = {
            name: [sorted(flag[1:] for flag in self.flags.readers([word])) for word in port.inner]
            for name, port in ports
        }
        shapes = {name: (p.name, p.width, p.count, p.vector, p.size) for name, p in ports}
        return Face(unit.name, unit.vector, self.flags.words, shapes, readers)

    def code(self) -> Code:
        unit, c = self.unit, self.c
        functions = {block: "\n".join(self._function(block)) for block in self.blocks}
        constants = [f"CONSTANT({c.bits}, {name}, {number(n)});" for n, name in c.constants.items()]
        glue = [
            functions.pop(b) if self._wakes_parent(b) else f"{self._head(b)};" for b in self.blocks
        ]
        face = f"all->{self.parent}.{unit.name}" if self.parent else "all->face"
        return Code(
            "\n".join([*self.layout.face, f"#define FACE_{unit.name} (&{face})"]),
            "\n".join(self.layout.body + constants),
            list(functions.values()),
            "\n".join(line for child in unit.children for line in self.flags.macros(child)),
            "\n".join([*glue, *self._callers(), *(() if self.parent else self._ports())]),
            any(isinstance(effect, Check) for effect in unit.effects),
        )

    def _wakes_parent(self, block: Block) -> bool:
        return block.phase is Phase.OUTPUT and self.parent is not None

    def _head(self, block: Block) -> str:
        result = "struct update *" if block.deferred else "void "
        return f"BLOCK {result}{self.names[block]}({', '.join(self._parameters(block))})"

    def _parameters(self, block: Block) -> list[str]:
        unit = self.unit
        return [
            f"struct {unit.name}_face *f",
            f"struct {unit.name}_body *d",
            *[f"struct {self.parent}_face *up"] * self._wakes_parent(block),
            *["u64 g"] * (groups(unit) > 1),
            *["u64 todo"] * (span(unit) > 1),
            *["struct update *log"] * bool(block.deferred),
        ]

    def _function(self, block: Block) -> Iterator[str]:
        names = sorted({re.sub(r"[^A-Za-z0-9.]", "_", each.group) for each in block.effects})
        body = BlockFunction(block, self.flags, self.c).body()
        yield f"/* {' '.join(names)} */"
        yield f"{self._head(block)} {{"
        yield from ["    const u64 g = 0;"] * (groups(self.unit) == 1)
        yield from indented(body + ["return log;"] * bool(block.deferred))
        yield "}"

    def _callers(self) -> Iterator[str]:
        name = self.unit.name
        areas = [f"struct {name}_face *f = FACE_{name};", f"struct {name}_body *d = &all->{name};"]
        areas += [f"struct {self.parent}_face *up = FACE_{self.parent};"] * bool(self.parent)
        for function, steps in (
            ("output", self._run(Phase.OUTPUT)),
            ("edge", self._edge()),
            ("refresh", self._refresh()),
            ("init", self._init()),
        ):
            yield f"static void {name}_{function}(struct design *all) {{"
            yield from indented([*areas, *steps])
            yield "}"

    def _ports(self) -> Iterator[str]:
        """The table through which interface.c reaches the top."""
        flags, ports = self.flags, self.unit.ports.values()
        words = range(len(flags.initial) + 1)
        yield f"enum {{ PORTS = {len(ports)}, TOP_FLAGS = {len(words)} }};"
        yield "static const struct port { u64 start, width, readers[TOP_FLAGS]; } ports[] = {"
        for port in ports:
            start = self.layout.homes[port.arrays[0]].start if port.arrays else 0
            patterns = flags.patterns(flags.readers(port.inner))
            readers = ", ".join(number(patterns.get(word, 0)) for word in words)
            yield f"    {{{start}, {port.width}, {{{readers}}}}},"
        yield "};"

    def _run(self, phase: Phase) -> Iterator[str]:
        """Calls the blocks of a phase that are awake, which then sleep until they are woken.

        A wire wakes the wires behind it, which all come later, in the same cycle. So their flags
        can be cleared together. Any other block wakes those of its own phase for the next cycle.
        """
        blocks = [block for block in self.blocks if block.phase is phase]
        words = {at: list(each) for at, each in groupby(blocks, lambda b: self.flags.of[b].word)}
        lines = [line for at, members in words.items() for line in self._pass_gates(at, members)]
        if phase is not Phase.WIRE:
            lines += [f"u64 awake{at} = take(&f->awake[{at} + g]);" for at in words]
        for at, members in words.items():
            awake = f"f->awake[{at} + g]" if phase is Phase.WIRE else f"awake{at}"
            lines += self._dispatch(awake, members)
            lines += [f"{awake} = 0;"] * (phase is Phase.WIRE)
        if writes := sum(w in b.deferred for b in blocks for e in b.effects for w in e.writes):
            log = f"struct update first[{1 + writes * span(self.unit)}], *log = first + 1;"
            lines = [log, "first->word = NULL;", *lines, "commit(first, log);"]
        if lines:
            yield f"for (u64 g = 0; g < {groups(self.unit)}; g++) {{"
            yield from [*indented(["u64 todo;", *lines]), "}"]

    def _pass_gates(self, at: int, blocks: list[Block]) -> Iterator[str]:
        """Wakes the blocks of one word for changes behind open gates, and shuts the gates again."""
        flags, gates = self.flags, range(max(len(self.flags.gates[block]) for block in blocks))
        awake = f"f->awake[{at} + g]"
        opened = [f"f->awake[{flags.opened(at, gate)} + g]" for gate in gates]
        changed = [f"f->awake[{flags.changed(at, gate)} + g]" for gate in gates]
        if gates:
            passed = (f"take(&{a}) & {b}" for a, b in zip(changed, opened, strict=True))
            yield f"if ({' | '.join([awake, *changed])}) {{"
            yield f"    {awake} |= {' | '.join(passed)};"
            yield from (f"    {word} &= ~{awake};" for word in opened)
            yield "}"

    def _dispatch(self, awake: str, blocks: list[Block]) -> list[str]:
        """For the blocks of one word. Tests are easier to predict than a jump through a table."""
        size, lines = span(self.unit), []
        for first in range(0, len(blocks), _BYTE):
            tests = []
            for block in blocks[first : first + _BYTE]:
                bit, names = self.flags.of[block].bit, self._parameters(block)
                arguments = ", ".join(each.split()[-1].lstrip("*") for each in names)
                call = f"{'log = ' * bool(block.deferred)}{self.names[block]}({arguments});"
                alone = f"element8(&{awake}, {bit // _BYTE}) & {1 << bit % _BYTE}"
                group = f"(todo = element{size}(&{awake}, {bit // size}))"
                tests.append(f"if ({group if size > 1 else alone}) {{ {call} }}")
            if size == 1:  # one test skips eight that are all asleep
                tests = [f"if (element8(&{awake}, {first // _BYTE})) {{", *indented(tests), "}"]
            lines += tests
        return [f"if ({awake}) {{", *indented(lines), "}"] if blocks[1:] else lines

    def _edge(self) -> Iterator[str]:
        for phase in Phase.WIRE, Phase.GANG, Phase.EDGE:
            yield from self._run(phase)
        for child in self.unit.children:
            yield f"{child.name}_edge(all);"
            yield f"{child.name}_output(all);"

    def _refresh(self) -> Iterator[str]:
        yield f"static const u64 awake[] = {{{', '.join(map(number, [*self.flags.initial, 0]))}}};"
        yield "memcpy(f->awake, awake, sizeof awake);"
        yield from (f"{child.name}_refresh(all);" for child in self.unit.children)
        yield f"{self.unit.name}_output(all);"

    def _init(self) -> Iterator[str]:
        for array in self.unit.arrays:
            if any(array.init):
                yield from self._fill(array)
        yield from (f"{child.name}_init(all);" for child in self.unit.children)

    def _fill(self, array: Array) -> Iterator[str]:
        unit, columns, name = self.unit, array.columns, array.name
        words = [row >> WORD * at & ones(WORD) for row in array.init for at in range(columns)]
        own = self.layout.homes[array].own
        target = f"d->{'own' if own else 'all'}[k].{name}"
        yield f"static const u64 {name}[] = {{{', '.join(map(number, words))}}};"
        yield f"for (int k = 0; k < {unit.instances if own else unit.parents}; k++)"
        if array.varying:
            column = f"{target}[w / {columns}][w % {columns}]"
            yield f"    for (int w = 0; w < {len(words)}; w++)"
            yield f"        for (int copy = 0; copy < {unit.count}; copy++)"
            value = f"{'-' * array.holds_masks}{name}[w]"
            yield f"            set_element{unit.pitch(array)}({column}, copy, {value});"
        else:
            yield f"    memcpy({target}, {name}, sizeof {name});"
