"""The C source of a model: structures and functions for each unit, and the table of ports."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from .blocks import Block, partition
from .expressions import Expressions, number
from .flags import Flags, groups, span
from .functions import BlockFunction, indented
from .layout import Layout
from .nodes import walk
from .storage import WORD, Array, Port, ones
from .unit import Phase, Unit

__all__ = ["emit"]

_HERE = Path(__file__).parent


def emit(top: Unit) -> tuple[str, Layout]:
    blocks = {unit: partition(unit) for unit in walk([top], lambda unit: unit.children)}
    flags = Flags(blocks)
    layout = Layout(list(blocks), flags.words + 1)

    lines = [*((_HERE / name).read_text() for name in ("prelude.h", "vectors.h"))]
    lines += layout.declarations()
    for unit in blocks:
        lines += _UnitSource(unit, blocks[unit], flags, layout).lines()
    inputs = [flag for flag in flags.of.values() if flag.unit is top]
    words = range(min(flags.patterns(inputs), default=0), len(flags.initial) + 1)
    lines += [
        f"enum {{ PORTS = {len(top.ports)}, TOP_FLAG = {words.start}, TOP_FLAGS = {len(words)} }};",
        f"static const u64 all_awake[] = {{{', '.join(map(number, [*flags.initial, 0]))}}};",
        "static const struct port { u64 start, width, readers[TOP_FLAGS]; } ports[] = {",
        *indented(_port(port, flags, layout, words) for port in top.ports.values()),
        "};",
        (_HERE / "interface.c").read_text(),
    ]
    return "\n".join(lines), layout


def _port(port: Port, flags: Flags, layout: Layout, words: range) -> str:
    start = layout.homes[port.arrays[0]].start if port.arrays else 0
    patterns = flags.patterns(flags.readers(port.inner))
    readers = ", ".join(number(patterns.get(word, 0)) for word in words)
    return f"{{{start}, {port.width}, {{{readers}}}}},"


class _UnitSource:
    """Each unit has four functions, which cover all its instances and their children.

    `edge` advances them by a cycle, and `output` brings their outputs up to date. `refresh` does
    that from the innermost unit outwards, and `init` gives them their power-up state.
    """

    def __init__(self, unit: Unit, blocks: list[Block], flags: Flags, layout: Layout) -> None:
        self.unit = unit
        self.blocks = blocks
        self.flags = flags
        self.layout = layout
        self.c = Expressions(unit, layout)
        self.names = {b: f"{unit.name}_{b.phase.value}{at}" for at, b in enumerate(blocks)}

    def lines(self) -> Iterator[str]:
        bodies = [BlockFunction(block, self.flags, self.c).body() for block in self.blocks]
        for value, constant in self.c.constants.items():
            yield f"CONSTANT({self.c.bits}, {constant}, {number(value)});"
        for block, body in zip(self.blocks, bodies, strict=True):
            names = sorted({re.sub(r"[^A-Za-z0-9.]", "_", each.group) for each in block.effects})
            result, log = (
                ("struct update *", "struct update *log") if block.deferred else ("void ", "")
            )
            yield f"/* {' '.join(names)} */"
            parameters = self._arguments("struct design *d", "u64 g", "u64 todo", log)
            yield f"BLOCK {result}{self.names[block]}({parameters}) {{"
            yield from ["    const u64 g = 0;"] * (groups(self.unit) == 1)
            yield from indented(body + ["return log;"] * bool(block.deferred))
            yield "}"
        refresh = [*(f"{c.name}_refresh(d);" for c in self.unit.children), self._call("output")]
        for name, steps in (
            ("output", self._run(Phase.OUTPUT)),
            ("edge", self._edge()),
            ("refresh", refresh),
            ("init", self._init()),
        ):
            yield f"static void {self.unit.name}_{name}(struct design *d) {{"
            yield from indented(steps)
            yield "}"

    def _call(self, function: str) -> str:
        return f"{self.unit.name}_{function}(d);"

    def _arguments(self, design: str, group: str, todo: str, log: str) -> str:
        """Those of a block's function, less the ones that its unit has no use for."""
        given = design, group * (groups(self.unit) > 1), todo * (span(self.unit) > 1), log
        return ", ".join(filter(None, given))

    def _run(self, phase: Phase) -> Iterator[str]:
        """Calls the blocks of a phase that are awake, which then sleep until they are woken.

        A wire wakes the wires behind it in the same cycle. Any other block wakes those of its own
        phase for the next.
        """
        blocks = [block for block in self.blocks if block.phase is phase]
        words = {at: list(each) for at, each in groupby(blocks, lambda b: self.flags.of[b].word)}
        lines = [line for at, members in words.items() for line in self._pass_gates(at, members)]
        if phase is not Phase.WIRE:
            lines += [f"u64 awake{at} = take(&d->awake[{at} + g]);" for at in words]
        for at, members in words.items():
            awake = f"d->awake[{at} + g]" if phase is Phase.WIRE else f"awake{at}"
            lines += self._dispatch(awake, members)
        if writes := sum(w in b.deferred for b in blocks for e in b.effects for w in e.writes):
            log = f"struct update first[{writes * span(self.unit)}], *log = first;"
            lines = [log, *lines, "commit(first, log);"]
        if lines:
            yield from [f"for (u64 g = 0; g < {groups(self.unit)}; g++) {{", *indented(lines), "}"]

    def _pass_gates(self, at: int, blocks: list[Block]) -> Iterator[str]:
        """Wakes the blocks of one word for changes behind open gates, and shuts the gates again."""
        flags, gates = self.flags, range(max(len(self.flags.gates[block]) for block in blocks))
        awake = f"d->awake[{at} + g]"
        opened = [f"d->awake[{flags.opened(at, gate)} + g]" for gate in gates]
        changed = [f"take(&d->awake[{flags.changed(at, gate)} + g])" for gate in gates]
        if gates:
            yield f"{awake} |= {' | '.join(map(' & '.join, zip(changed, opened, strict=True)))};"
            yield from (f"{word} &= ~{awake};" for word in opened)

    def _dispatch(self, awake: str, blocks: list[Block]) -> list[str]:
        """For the blocks of one word. A jump to each that is awake beats a test of them all."""
        size, cases = span(self.unit), []
        for block in blocks:
            bit, log = self.flags.of[block].bit, "log" * bool(block.deferred)
            arguments = self._arguments("d", "g", "todo", log)
            call = f"{'log = ' * bool(log)}{self.names[block]}({arguments})"
            cases.append(f"case {bit // size}: {call}; break;")
        return [
            f"while ({awake}) {{",
            f"    u64 block = __builtin_ctzll({awake}) / {size};",
            f"    u64 todo = {awake} >> block * {size} & {ones(size):#x};",
            f"    {awake} {f'^= todo << block * {size}' if size > 1 else f'&= {awake} - 1'};",
            "    switch (block) {",
            *indented([*cases, "default: __builtin_unreachable();"]),
            "    }",
            "}",
        ]

    def _edge(self) -> Iterator[str]:
        for phase in Phase.WIRE, Phase.GANG, Phase.EDGE:
            yield from self._run(phase)
        for child in self.unit.children:
            yield f"{child.name}_edge(d);"
            yield f"{child.name}_output(d);"

    def _init(self) -> Iterator[str]:
        for array in self.unit.arrays:
            if any(array.init):
                yield from self._fill(array)
        yield from (f"{child.name}_init(d);" for child in self.unit.children)

    def _fill(self, array: Array) -> Iterator[str]:
        unit, columns, name = self.unit, array.columns, array.name
        words = [row >> WORD * at & ones(WORD) for row in array.init for at in range(columns)]
        own = self.layout.homes[array].own
        target = f"d->{unit.name}{'' if own else '_all'}[k].{name}"
        yield f"static const u64 {name}[] = {{{', '.join(map(number, words))}}};"
        yield f"for (int k = 0; k < {unit.instances if own else unit.parents}; k++)"
        if array.varying:
            column = f"{target}[w / {columns}][w % {columns}]"
            yield f"    for (int w = 0; w < {len(words)}; w++)"
            yield f"        for (int copy = 0; copy < {unit.count}; copy++)"
            yield f"            set_element{unit.pitch(array)}({column}, copy, {name}[w]);"
        else:
            yield f"    memcpy({target}, {name}, sizeof {name});"
