"""The body of the C function for one block."""

from collections.abc import Iterable, Iterator

from .blocks import Block
from .expressions import Expressions, is_mask, number, stores_masks
from .flags import Flags, span
from .nodes import Node, walk
from .schedule import Branch, Scope, Statement
from .storage import GROUP, WORD, Word, padded
from .unit import Check, Effect, Move, Phase, Write
from .versions import Versions, loops, versions

__all__ = ["BlockFunction", "indented"]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class BlockFunction:
    """It is called with a group `g` of instances, and a bit in `todo` for each that must run."""

    def __init__(self, block: Block, flags: Flags, c: Expressions) -> None:
        self.block = block
        self.flags = flags
        self.c = c
        self.unit = c.unit
        self._ganged = block.across and not self.unit.vector
        self._enabled = {w for e in block.effects if len(e.guard) > e.resets for w in e.writes}
        self._resets = {
            bit
            for effect in block.effects
            for bit, value in effect.guard[: effect.resets]
            if value == _is_reset(effect)
        }
        self._speculated: set[Node] = set()
        self._together: dict[str, tuple[str, list[Word]]] = {}  # with the variable for a change
        self._stored: dict[tuple[str, str], str] = {}
        self._changes: dict[tuple[str, str], str] = {}  # by their type and the code to wake readers

    def body(self) -> list[str]:
        unit, name = self.unit, self.unit.name
        if self._ganged:
            shared = f"struct {name}_ports *q = f->ports;", f"struct {name}_all *p = d->all;"
            return [*shared, *self._instance()]
        copies = 1 if unit.vector else unit.count
        parent, copy = ("0", "k") if unit.parents == 1 else (f"k / {copies}", f"k % {copies}")
        lines = [
            f"const u64 copy = {copy};",
            f"struct {name}_own *s = &d->own[k];",
            f"struct {name}_ports *q = &f->ports[{parent}];",
            f"struct {name}_all *p = &d->all[{parent}];",
            *self._instance(),
        ]
        if span(unit) == 1:
            return ["const u64 k = 0;", *lines]
        first = f"const u64 bit = todo & -todo, k = {GROUP} * g + __builtin_ctzll(todo);"
        return ["for (; todo; todo &= todo - 1) {", *indented([first, *lines]), "}"]

    def _instance(self) -> list[str]:
        """The code for one instance or, in a gang, for a whole group."""
        c, effects = self.c, self.block.effects
        if isinstance(write := effects[0], Write) and len(effects) == 1 and self._is_copy(write):
            words = -(-padded(self.unit.count) * write.word.array.pitch // WORD)
            moved = f"move({c.location(write.word)}, {c.location(write.value.detail)}, {words})"
            return [f"if ({moved}) {{{self.flags.wake(write.writes)} }}"]

        if not self.unit.is_long or self.block.phase is not Phase.EDGE:
            return self._version(self.block)
        return [line for each in loops(effects) for line in self._versions(each)]

    def _versions(self, effects: list[Effect]) -> list[str]:
        """Runs the version of a long loop that fits its modes, or else the one that tests them."""
        c, tested = self.c, []
        c.inlined = set()

        def lines(tree: Versions) -> Iterator[str]:
            if isinstance(tree, list):
                yield from self._version(Block(Phase.EDGE, tree)) if tree else ()
                yield "break;"
            elif tree:
                tested.append(tree.bit)
                yield f"if ({c.scalar(tree.bit)}) {{"
                yield from [*indented(lines(tree.on)), "} else {", *indented(lines(tree.off)), "}"]

        chosen = list(lines(versions(self.unit.graph, effects)))
        general = self._version(Block(Phase.EDGE, effects))
        c.splats.clear()
        nodes = [node for node in walk(tested, lambda node: node.args) if node.op != "const"]
        tests = [line for n in nodes for line in (self._declaration(n), *self._compute(n))]
        body = [*tests, "{", *indented(chosen), "}", "{", *indented(general), "}"]
        return ["do {", *indented(body), "} while (0);"]

    def _version(self, block: Block) -> list[str]:
        c, schedule = self.c, block.schedule(self.unit.graph)
        self._changes, self._stored = {}, {}
        c.splats.clear()
        c.inlined = set() if block.across else _trivial(schedule.scopes, block)
        self._speculated = set(walk(schedule.speculated, lambda n: n.args * (n in c.inlined)))
        loop = list(self._steps(schedule.varying))  # first, to learn which splats it needs
        once = list(self._steps(schedule.uniform))
        nodes = [x for x in schedule.scopes if isinstance(x, Node) and x not in c.inlined]
        return [
            *(self._declaration(node) for node in nodes if not node.varying),
            *(
                f"{kind}{c.bits} n{node.id}_{kind}{self._zero(node)};"
                for node, kinds in c.splats.items()
                for kind in sorted(kinds)
            ),
            *once,
            *(self._loop([node for node in nodes if node.varying], loop) if loop else ()),
        ]

    def _is_copy(self, write: Write) -> bool:
        """Whether a varying output is a register as it stands."""
        load, pitch = write.value, self.unit.pitch
        is_register = load.varying and load.op == "load" and not load.args
        if self.block.phase is not Phase.OUTPUT or not is_register or load.detail.array.holds_masks:
            return False
        return write.word.half is None and pitch(load.detail.array) == pitch(write.word.array)

    def _loop(self, nodes: list[Node], steps: list[str]) -> list[str]:
        steps = [*map(self._declaration, nodes), *steps]
        changes = [f"{kind}{self.c.bits} {n} = {{0}};" for (kind, _), n in self._changes.items()]
        return (self._gang_loop if self._ganged else self._vector_loop)(changes, steps)

    def _vector_loop(self, changes: list[str], steps: list[str]) -> list[str]:
        """A vector unit wakes as a whole."""
        bits, wakes = self.c.bits, []
        for (kind, wake), name in self._changes.items():
            changed = {"u": name, "m": f"any{bits}({name})", "v": f"some{bits}({name})"}[kind]
            wakes.append(f"if ({changed}) {{{wake} }}")
        head = f"for (u64 i = 0; i * ELEMENTS{bits} < {self.unit.count}; i++) {{"
        return [*changes, head, *indented(steps), "}", *wakes]

    def _gang_loop(self, changes: list[str], steps: list[str]) -> list[str]:
        """Each copy wakes for its own changes, right after their last write, to free a register."""
        bits, count = self.c.bits, self.unit.count
        size = f"ELEMENTS{bits}"
        for (_, wake), name in self._changes.items():
            last = max(at for at, line in enumerate(steps) if f" {name} |=" in line)
            end = next(at for at in range(last, len(steps)) if not steps[at].startswith(" "))
            copies = f"changed_copies{bits}({name}, i, {count}) << i * {size} % {GROUP}"
            steps.insert(end + 1, f"{{ u64 bit = {copies}; if (bit) {{{wake} }} }}")
        ends = f"i * {size} < {count} && i * {size} < {GROUP} * (g + 1)"
        head = f"for (u64 i = g * {GROUP} / {size}; {ends}; i++) {{"
        return [head, *indented([*changes, *steps]), "}"]

    def _zero(self, node: Node) -> str:
        return " = {0}" * (node in self._speculated)

    def _declaration(self, node: Node) -> str:
        if node.op == "window":
            return f"const u64 *n{node.id};"
        if _is_rom(node):
            words = "".join(f"{self.c.scalar(arg)}, " for arg in node.args)
            return f"static const u64 n{node.id}[] = {{{words}0, 0}};"
        if node.op == "table":
            return f"ALIGNED u64 n{node.id}[{sum(map(_length, node.args)) + 2}];"
        kind = f"{'m' if is_mask(node.width) else 'v'}{self.c.bits}" if node.varying else "u64"
        return f"{kind} n{node.id}{self._zero(node)};"

    def _steps(self, steps: list[Statement], outer: Scope = ()) -> Iterator[str]:
        """The code of one branch, which ends by waking the readers of what it changed."""
        outside, self._together = self._together, {}
        lines = list(self._lines(steps, outer))
        inside, self._together = self._together, outside
        yield from (f"u64 {name} = 0;" for name, _ in inside.values())
        yield from lines
        for name, words in inside.values():
            if wake := self.flags.wake(words):
                yield f"if ({name}) {{{wake} }}"

    def _lines(self, steps: list[Statement], outer: Scope) -> Iterator[str]:
        c = self.c
        for step in steps:
            if isinstance(step, Branch):
                bit, value = step.condition
                if bit.varying:
                    met = c.any(bit) if value else f"any{c.bits}(~{c.mask(bit)})"
                    is_rare = self.unit.is_long and value
                    yield f"if (RARELY({met})) {{" if is_rare else f"if ({met}) {{"
                elif bit in self._resets:
                    yield f"if ({'' if value else '!'}RARELY({c.scalar(bit)})) {{"
                else:
                    yield f"if ({'' if value else '!'}{c.scalar(bit)}) {{"
                scope = (*outer, step.condition)
                yield from indented([*self._open_gate(scope), *self._steps(step.steps, scope)])
                yield "}"
            elif isinstance(step, Node):
                yield from () if step in c.inlined else self._compute(step)
            elif isinstance(step, Write):
                yield self._write_vector(step) if step.varying else self._write(step)
            elif isinstance(step, Move):
                target = f"&{c.location(step.words[0], step.row)}"
                operands = f"({target}, {c.scalar(step.source)}, {len(step.words)})"
                if self._wakes_anyway(step):
                    yield f"copy_words{operands};{self.flags.wake(step.words)}"
                else:
                    yield f"if (move{operands}) {{{self.flags.wake(step.words)} }}"
            elif isinstance(step, Check):
                yield self._check(step)

    def _open_gate(self, scope: Scope) -> Iterator[str]:
        flag, gates = self.flags.of[self.block], list(self.flags.gates[self.block])
        if scope in gates:
            word = self.flags.opened(flag.word, gates.index(scope))
            instance = "bit" if span(self.unit) > 1 else "1ull"
            yield f"f->awake[{word} + g] |= {instance} << {flag.bit};"

    def _compute(self, node: Node) -> Iterator[str]:
        c, name = self.c, f"n{node.id}"
        if (
            node.op == "mux"
            and self.unit.is_long
            and node.args[0].varying
            and node.args[1] in self._speculated
        ):
            # The compiler moves the blend into the branch that computes its first side.
            bit, _, otherwise = node.args
            rest = c.vector(otherwise, node.width)
            yield f"{name} = RARELY({c.any(bit)}) ? {c.varying(node)} : {rest};"
        elif node.op != "table":
            yield f"{name} = {c.varying(node) if node.varying else c.uniform(node)};"
        elif not _is_rom(node):
            at = 0
            for arg in node.args:
                if arg.op == "window":
                    yield f"copy_words(&{name}[{at}], {c.scalar(arg)}, {_length(arg)});"
                else:
                    yield f"{name}[{at}] = {c.scalar(arg)};"
                at += _length(arg)
        for kind in sorted(c.splats.get(node, ())):
            yield f"{name}_{kind} = {'mask' if kind == 'm' else 'splat'}{c.bits}({name});"

    def _write(self, write: Write) -> str:
        c, wake = self.c, self.flags.wake(write.writes)
        word, value = c.location(write.word, write.row), c.scalar(write.value)
        if write.word.varying:
            changed, words = self._together.setdefault(wake, (f"differs{len(self._together)}", []))
            words.append(write.word)
            if write.phase is Phase.WIRE:  # an import: the gang all but always runs in any case
                return f"{c.write(write.word, write.row, value)}; {changed} = 1;"
            return f"{changed} |= {c.write(write.word, write.row, value)};"

        def merged(old: str) -> str:
            return f"{old} ^ (({old} ^ {value}) & {c.scalar(write.mask)})" if write.mask else value

        if write.word not in self.block.deferred:
            # One test serves the words that share their readers, or a reset.
            key = str([bit.id for bit, _ in write.guard]) if _is_reset(write) else wake
            changed, words = self._together.setdefault(key, (f"differs{len(self._together)}", []))
            words.append(write.word)
            if self._wakes_anyway(write):
                return f"{word} = {merged(word)}; {changed} = 1;"
            is_input = write.word.child and not write.guard
            if is_input and self._stored.setdefault((value, wake), word) != word:
                return f"{word} = {value};"  # an input that always equals an earlier one
            return f"{{ u64 new = {merged(word)}; {changed} |= {word} ^ new; {word} = new; }}"
        changes = f"RARELY({word} != ({merged(word)}))"
        logged = f"*log = (struct update){{&{word}, {merged(f'pending(log, &{word})')}}}; log++;"
        if write.row:  # even an unchanged value may override another port's
            return f"{logged} if ({changes}) {{{wake} }}"
        return f"if ({changes}) {{ {logged}{wake} }}"

    def _wakes_anyway(self, effect: Write | Move) -> bool:
        """Whether to wake its readers without comparing the old value with the new."""
        is_enabled, reads = len(effect.guard) > effect.resets, self.block.reads
        if effect.row:
            return is_enabled
        if isinstance(effect, Write):  # a count
            value = effect.value
            is_own = value.op == "add" and value.args[0].words == effect.writes
            return is_own and value.args[1].constant == 1
        # A block that read the words would keep itself awake.
        is_why_it_runs = reads == set(effect.source.words)
        return (is_enabled or is_why_it_runs) and reads.isdisjoint(effect.words)

    def _write_vector(self, write: Write) -> str:
        c, word = self.c, write.word
        kind, width = ("m", 1) if stores_masks(word) else ("v", c.bits)
        value, place = c.vector(write.value, width), c.access(word, write.row)
        if write.mask:
            value = f"(old ^ (old ^ {value}) & {c.vector(write.mask, width)})"
        if chosen := self._chosen(write):
            value = f"blend{c.bits}({chosen}, {value}, old)"
        # In a vector unit, under an enable or for a wire, comparing costs more than it saves.
        if self.unit.vector and (word in self._enabled or write.phase is Phase.WIRE):
            noted = f"{self._change('u', write)} = 1"
        else:
            noted = f"{self._change(kind, write)} |= old ^ new"
        loaded = f"{kind}{c.bits} old = load{place}), new = {value}"
        return f"{{ {loaded}; store{place}, new); {noted}; }}{' FORGET(p);' * self._ganged}"

    def _chosen(self, effect: Effect) -> str:
        """The mask of the copies that meet an effect's varying conditions, if it has any."""
        tests = ((bit, value) for bit, value in effect.guard if bit.varying)
        return " & ".join(f"{'' if value else '~'}{self.c.mask(bit)}" for bit, value in tests)

    def _change(self, kind: str, write: Write) -> str:
        key = "v" if kind == "m" and self._ganged else kind, self.flags.wake(write.writes)
        return self._changes.setdefault(key, f"change{len(self._changes)}")

    def _check(self, check: Check) -> str:
        """It stays awake, to fail again in the next cycle."""
        c, flag = self.c, self.flags.of[self.block]
        values = ""
        for node, sign in zip(check.values, check.signs, strict=True):
            value = f"{c.value(node)}[__builtin_ctzll(failed)]" if node.varying else c.scalar(node)
            values += f", ({value} ^ {number(sign)}) - {number(sign)}"
        instance = "todo & -todo" if span(self.unit) > 1 else "1ull"
        report = (
            f"fail(d->failure, sizeof d->failure, {_string(check.message)}{values}); "
            f"f->awake[{flag.word} + g] |= ({instance}) << {flag.bit};"
        )
        if not check.varying:
            return report
        chosen = self._chosen(check) or c.mask(self.unit.graph.one)
        failed = f"copies{c.bits}({chosen}, i, {self.unit.count})"
        return f"{{ u64 failed = {failed}; if (RARELY(failed)) {{ {report} }} }}"


def _trivial(items: Iterable[Node | Effect], block: Block) -> set[Node]:
    """Values that cost less to make again than to keep, since few uses of them are ever reached."""
    overwritten = block.writes - block.deferred

    def is_trivial(node: Node) -> bool:
        if node.op == "load":
            return not node.args and node.detail not in overwritten
        compares = node.op in ("eq", "lt") and any(arg.op == "const" for arg in node.args)
        return compares or node.op in ("slice", "not")

    return {item for item in items if isinstance(item, Node) and is_trivial(item)}


def _is_reset(effect: Effect) -> bool:
    is_constant = isinstance(effect, Write) and effect.value.op == "const"
    return is_constant and len(effect.guard) == effect.resets > 0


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
