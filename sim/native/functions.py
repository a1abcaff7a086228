"""The C function for one block."""

from collections.abc import Callable, Iterator

from .blocks import Block
from .expressions import Expressions, number
from .graph import Node
from .schedule import Branch, Schedule, Step
from .storage import Word, ones
from .unit import Check, Phase, Unit, Write

__all__ = ["BlockFunction", "indented"]


def indented(lines: Iterator[str] | list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class BlockFunction:
    """`readers` gives the blocks that read a word, as bits of their unit's `awake`."""

    def __init__(
        self, unit: Unit, block: Block, readers: Callable[[Word], int], c: Expressions
    ) -> None:
        self.unit = unit
        self.block = block
        self.readers = readers
        self.c = c
        self.schedule = Schedule(block.effects)
        self._wakes: dict[str, str] = {}  # a local variable for each `awake` word that may change
        self._changes: dict[tuple[str, int], str] = {}  # a vector of differences for each to wake

    def body(self) -> list[str]:
        c, bits = self.c, self.c.bits
        c.splats.clear()
        loop = list(self._steps(self.schedule.varying))  # first, to learn which splats it needs
        lines = list(self._steps(self.schedule.uniform))
        if loop:
            lines += [
                f"for (int i = 0; i * LANES{bits} < {self.unit.count}; i++) {{",
                *indented(loop),
                "}",
            ]
        for (wake, readers), change in self._changes.items():
            lines.append(f"{wake} |= any{bits}({change}) ? {number(readers)} : 0;")

        nodes = [item for item in self.schedule.scopes if isinstance(item, Node)]
        return [
            *map(self._declaration, nodes),
            *(
                f"v{bits} n{n.id}_{form};"
                for n, forms in c.splats.items()
                for form in sorted(forms)
            ),
            *(f"v{bits} {change} = {{0}};" for change in self._changes.values()),
            *(f"u64 {wake} = 0;" for wake in self._wakes.values()),
            *lines,
            *(f"{target} |= {wake};" for target, wake in self._wakes.items()),
        ]

    def _declaration(self, node: Node) -> str:
        if node.op == "window":
            return f"const u64 *n{node.id};"
        if _is_rom(node):
            words = ", ".join(map(self.c.scalar, node.args))
            return f"static const u64 n{node.id}[] = {{{words}, 0, 0}};"
        if node.op == "table":
            return f"u64 n{node.id}[{len(node.args) + 2}];"
        return f"v{self.c.bits} n{node.id};" if node.varying else f"u64 n{node.id};"

    def _steps(self, steps: list[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Branch):
                bit, value = step.condition
                yield f"if ({'' if value else '!'}{self.c.scalar(bit)}) {{"
                yield from indented(self._steps(step.steps))
                yield "}"
            elif isinstance(step, Node):
                yield from self._compute(step)
            elif isinstance(step, Write):
                yield from self._write_lanes(step) if step.varying else [self._write(step)]
            elif isinstance(step, Check):
                values = "".join(f", {self.c.scalar(value)}" for value in step.values)
                yield f"snprintf(failure, sizeof failure, {_string(step.message)}{values});"
                yield f"s->awake |= {number(self.block.bit)};"

    def _compute(self, node: Node) -> Iterator[str]:
        c, name = self.c, f"n{node.id}"
        if node.op != "table":
            yield f"{name} = {c.varying(node) if node.varying else c.uniform(node)};"
        elif not _is_rom(node):
            yield from (f"{name}[{at}] = {c.scalar(arg)};" for at, arg in enumerate(node.args))
        for form in sorted(c.splats.get(node, ())):
            yield f"{name}_{form} = splat{c.bits}({'-' if form == 'mask' else ''}{name});"

    def _wake(self, word: Word) -> tuple[str, int]:
        """The variable and the bits in it that wake the readers of a word."""
        if self.block.phase is Phase.OUTPUT:
            target = "p->wake_parent"
        elif not word.child:
            target = "s->awake"
        elif word.array.pitch or word.array.rows == 1:
            target = f"s->{word.child}_ports.wake_copies"
        else:
            target = f"s->{word.child}[{word.row}].awake"
        readers = 0
        for each in word.peers or [word]:
            readers |= self.readers(each)
        return self._wakes.setdefault(target, f"wake{len(self._wakes)}"), readers

    def _write(self, write: Write) -> str:
        c, (wake, readers) = self.c, self._wake(write.word)
        word, value = c.location(write.word, write.row), c.scalar(write.value)
        if write.word in self.block.deferred:
            mask = c.scalar(write.mask) if write.mask else number(ones(64))
            return f"{wake} |= defer(&log, &{word}, {value}, {mask}, {number(readers)});"
        if write.mask:
            value = f"{word} ^ (({word} ^ {value}) & {c.scalar(write.mask)})"
        return f"{wake} |= put(&{word}, {value}, {number(readers)});"

    def _write_lanes(self, write: Write) -> Iterator[str]:
        c, (wake, readers) = self.c, self._wake(write.word)
        word, value = c.location(write.word, write.row), c.lanes(write.value, write.word.width)
        if pitch := write.word.array.pitch:
            changed = f"pack{c.bits}_{pitch}(&{word}, i, {value})"
            yield f"{wake} |= {changed} ? {number(readers)} : 0;"
            return
        if write.mask:
            value = f"{word} ^ (({word} ^ {value}) & {c.lanes(write.mask, write.word.width)})"
        change = self._changes.setdefault((wake, readers), f"change{len(self._changes)}")
        yield f"{change} |= {word} ^ ({value});"
        yield f"{word} = {value};"


def _is_rom(node: Node) -> bool:
    return node.op == "table" and all(arg.op == "const" for arg in node.args)


def _string(text: str) -> str:
    """A C string literal. Anything but plain characters is escaped, so text stays text."""
    plain = b" %.,:/_-=()"
    escaped = (
        chr(b) if bytes([b]).isalnum() or b in plain else f"\\{b:03o}"
        for b in text.encode(errors="replace")
    )
    return f'"{"".join(escaped)}"'
