"""The C function for one block."""

from collections.abc import Callable, Iterable, Iterator

from .blocks import FLAG_BITS, Block
from .expressions import Expressions, number
from .graph import Node
from .moves import with_moves
from .schedule import Branch, Schedule, Step
from .storage import WORD, Word, ones
from .unit import Check, Move, Phase, Write

__all__ = ["BlockFunction", "flag_words", "indented"]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def flag_words(blocks: int) -> list[int]:
    """A set of blocks, as the words of `awake`."""
    return [blocks >> low & ones(FLAG_BITS) for low in range(0, blocks.bit_length(), FLAG_BITS)]


class BlockFunction:
    """`readers` gives the blocks that read a word, as a set of bits by their numbers."""

    def __init__(self, block: Block, readers: Callable[[Word], int], c: Expressions) -> None:
        self.block = block
        self.readers = readers
        self.c = c
        self.schedule = Schedule(with_moves(c.unit.graph, block))
        self._changes: dict[str, str] = {}  # by the code that wakes their readers

    def body(self) -> list[str]:
        c, bits = self.c, self.c.bits
        c.splats.clear()
        loop = list(self._steps(self.schedule.varying))  # first, to learn which splats it needs
        lines = list(self._steps(self.schedule.uniform))
        if loop:
            lines += [
                f"for (int i = 0; i * LANES{bits} < {c.unit.count}; i++) {{",
                *indented(loop),
                "}",
            ]
        nodes = [item for item in self.schedule.scopes if isinstance(item, Node)]
        return [
            *map(self._declaration, nodes),
            *(
                f"v{bits} n{n.id}_{form};"
                for n, forms in c.splats.items()
                for form in sorted(forms)
            ),
            *(f"v{bits} {change} = {{0}};" for change in self._changes.values()),
            *lines,
            *(f"if (any{bits}({change})) {{{wake} }}" for wake, change in self._changes.items()),
        ]

    def _declaration(self, node: Node) -> str:
        if node.op == "window":
            return f"const u64 *n{node.id};"
        if _is_rom(node):
            words = "".join(f"{self.c.scalar(arg)}, " for arg in node.args)
            return f"static const u64 n{node.id}[] = {{{words}0, 0}};"
        if node.op == "table":
            return f"u64 n{node.id}[{sum(map(_length, node.args)) + 2}];"
        if node.varying:
            return f"v{self.c.bits} n{node.id};"
        return f"u64 n{node.id}{' = 0' * (node in self.schedule.speculated)};"

    def _steps(self, steps: list[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Branch):
                bit, value = step.condition
                yield f"if ({'' if value else '!'}{self.c.scalar(bit)}) {{"
                yield from indented(self._steps(step.steps))
                yield "}"
            elif isinstance(step, Node):
                yield from self._compute(step)
            elif isinstance(step, Write) and step.varying:
                yield from self._write_lanes(step)
            elif isinstance(step, Write):
                yield self._write(step)
            elif isinstance(step, Move):
                target = f"&{self.c.location(step.words[0], step.row)}"
                moved = f"move({target}, {self.c.scalar(step.source)}, {len(step.words)})"
                yield f"if ({moved}) {{{self._wake(*step.words)} }}"
            elif isinstance(step, Check):
                table = self.c.scalar(step.values)
                values = "".join(f", {table}[{at}]" for at in range(len(step.values.args)))
                yield f"snprintf(failure, sizeof failure, {_string(step.message)}{values});"
                yield _flags("s->awake", 1 << self.block.number).strip()

    def _compute(self, node: Node) -> Iterator[str]:
        c, name = self.c, f"n{node.id}"
        if node.op != "table":
            yield f"{name} = {c.varying(node) if node.varying else c.uniform(node)};"
        elif not _is_rom(node):
            at = 0
            for arg in node.args:
                if arg.op == "window":
                    yield f"copy_words(&{name}[{at}], {c.scalar(arg)}, {_length(arg)});"
                else:
                    yield f"{name}[{at}] = {c.scalar(arg)};"
                at += _length(arg)
        for form in sorted(c.splats.get(node, ())):
            yield f"{name}_{form} = splat{c.bits}({'-' if form == 'mask' else ''}{name});"

    def _wake(self, *words: Word) -> str:
        """The statements that wake the readers of some words of one array."""
        word, readers = words[0], 0
        for seen in (each for word in words for each in word.peers or [word]):
            readers |= self.readers(seen)
        if self.block.phase is Phase.OUTPUT:
            return _flags("parent", readers)
        if not word.child:
            return _flags("s->awake", readers)
        if word.array.rows == 1:
            return _flags(f"s->{word.child}_ports.wake", readers)
        return _flags(f"s->{word.child}[{word.row}].awake", readers)

    def _write(self, write: Write) -> str:
        c, wake = self.c, self._wake(write.word)
        word, value = c.location(write.word, write.row), c.scalar(write.value)
        mask = c.scalar(write.mask) if write.mask else number(ones(WORD))
        merged = f"{word} ^ (({word} ^ {value}) & {mask})" if write.mask else value
        changes = f"RARELY({word} != ({merged}))"
        if write.word not in self.block.deferred:
            return f"if ({changes}) {{ {word} = {merged};{wake} }}"
        logged = f"*log++ = (struct update){{&{word}, {value}, {mask}}};"
        if write.row:  # even an unchanged value may override another port's
            return f"{logged} if ({changes}) {{{wake} }}"
        return f"if ({changes}) {{ {logged}{wake} }}"

    def _write_lanes(self, write: Write) -> Iterator[str]:
        c = self.c
        word, value = c.location(write.word, write.row), c.lanes(write.value, write.word.width)
        if pitch := write.word.array.pitch:
            yield f"{self._change(write)} |= pack{c.bits}_{pitch}(&{word}, i, {value});"
            return
        if write.mask:
            value = f"{word} ^ (({word} ^ {value}) & {c.lanes(write.mask, write.word.width)})"
        if len(write.guard) > write.resets:  # under an enable, comparing costs more than it saves
            yield f"{word} = {value};{self._wake(write.word)}"
        else:
            yield f"{self._change(write)} |= {word} ^ ({value}); {word} = {value};"

    def _change(self, write: Write) -> str:
        return self._changes.setdefault(self._wake(write.word), f"change{len(self._changes)}")


def _flags(target: str, blocks: int) -> str:
    words = enumerate(flag_words(blocks))
    return "".join(f" {target}[{index}] |= {bits:#x};" for index, bits in words if bits)


def _length(node: Node) -> int:
    return len(node.detail) if node.op == "window" else 1


def _is_rom(node: Node) -> bool:
    return node.op == "table" and all(arg.op == "const" for arg in node.args)


def _string(text: str) -> str:
    """A C string literal. Anything but plain characters is escaped, so text stays text."""
    plain = b" %.,:/_-=()"
    escaped = (
        chr(byte) if bytes([byte]).isalnum() or byte in plain else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(escaped)}"'
