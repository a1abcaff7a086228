"""One scope as the text of a module."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .expressions import Expressions, Place, folded
from .names import comment, escaped, quoted
from .scopes import Design, Memory, Scope, nets_in
from .statements import (
    Assignment,
    Branch,
    Message,
    Net,
    Statement,
    leaves,
    operands,
    pruned,
    settled,
    when,
)
from .symbols import Symbols, attributes, is_named, literal, parameter, selected, vector
from .terms import Term, const, unary

__all__ = ["ASSERTIONS", "NO_INITIAL_VALUES", "ModuleWriter"]

ASSERTIONS = "ANESIM_ASSERTIONS"
NO_INITIAL_VALUES = "ANESIM_NO_INITIAL_VALUES"


class _Logic:
    """Some of a module's statements, sorted by how they are written."""

    def __init__(self, scope: Scope, keep: Callable[[Any], bool]) -> None:
        comb, sync = pruned(scope.comb, keep), pruned(scope.sync, keep)
        self.wires = settled(comb)
        self.updates = pruned(sync, lambda each: isinstance(each, Assignment))
        self.comb_messages, self.sync_messages = (
            pruned(block, lambda each: isinstance(each, Message)) for block in (comb, sync)
        )

    def holders(self) -> dict[Term, Net]:
        """For each term that is the whole value of named nets, the first of them."""
        whole = (item for item in reversed(self.wires.items()) if len(item[1]) == 1)
        return {piece.value: net for net, [piece] in whole if is_named(net)}

    def operands(self) -> Iterator[Term]:
        yield from (each.value for pieces in self.wires.values() for each in pieces)
        yield from operands(self.updates + self.comb_messages + self.sync_messages)


class ModuleWriter:
    """Writes `scope`, whose children have been written as the modules that `inner` names.

    With `blank_memories`, memories have no contents at power-up. Unless it `checks_in_reset`,
    an assertion waits for the end of the reset, before which the registers may hold anything.
    """

    def __init__(
        self,
        design: Design,
        scope: Scope,
        inner: Mapping[Scope, tuple[str, "ModuleWriter"]],
        *,
        blank_memories: bool,
        checks_in_reset: bool,
    ) -> None:
        self._design, self._scope, self._inner = design, scope, inner
        self._blank_memories, self._checks_in_reset = blank_memories, checks_in_reset
        self._pins = design.pins if scope is design.top else {}
        inputs_first = sorted(self._pins.items(), key=lambda pin: not pin[1][1])
        self.symbols: Symbols = Symbols(
            scope,
            {name: net for name, (net, _) in inputs_first},
            {child: inner[child][1].symbols for child in scope.children},
        )
        order = {net: at for at, net in enumerate([design.clock, design.reset, *scope.declared])}
        self.ports = sorted(scope.ports, key=lambda net: order.get(net, len(order)))
        self._procedural: set[Net] = set()

    def write(self, name: str) -> str:
        scope, symbols = self._scope, self.symbols
        ports = [*self.ports, *(net for net, _ in self._pins.values())]
        linked = [net for child in scope.children for net in self._inner[child][1].ports]
        linked += [net for cell in scope.cells for net in cell.outputs.values()]
        hidden = self._only_for_checks({*ports, *linked})
        logic = _Logic(scope, lambda each: not _is_check(each, hidden))
        checks = _Logic(scope, lambda each: _is_check(each, hidden))
        stored = [each for memory in scope.memories for each in memory.clocked]
        roots = [*logic.operands(), *checks.operands(), *operands(stored), *scope.cell_inputs()]
        self._terms = Expressions(symbols, roots, logic.holders())

        registers = _targets(logic.updates + stored)
        nets = dict.fromkeys([*ports, *registers, *logic.wires, *linked])
        for net in nets:
            symbols.add(net)
        driven = {*registers, *logic.wires, *linked}
        body = [
            *self._instances(),
            self._assignments(logic) + list(self._pin_drivers(driven)),
            self._clocked(logic.updates, reset=True),
            *(self._clocked(memory.clocked, reset=False) for memory in scope.memories),
            *self._initial(registers, scope.memories),
        ]
        memories = [
            f"{attributes(each.attributes)}reg {vector(each.width)}{symbols.parts[each]}"
            f" [{len(each.rows) - 1}:0];"
            for each in scope.memories
        ]
        outer = set(ports)
        declarations = self._declarations((net for net in nets if net not in outer), memories)
        sections = _spaced([declarations, *body, self._checks(checks)])
        lines = [*comment(_docstring(scope.source)), *self._header(name), *_indented(sections)]
        return "\n".join([*lines, "endmodule", ""])

    def _only_for_checks(self, crossing: set[Net]) -> set[Net]:
        """The nets without a name that nothing but assertions depend on."""
        scope = self._scope
        statements = scope.comb + scope.clocked
        if not any(isinstance(each, Message) for each in leaves(statements)):
            return set()
        hidden = {net for net in _targets(scope.comb + scope.sync) if not is_named(net)} - crossing

        def is_logic(statement: Assignment | Message) -> bool:
            return not _is_check(statement, hidden)

        while True:
            rest = pruned(statements, is_logic)
            if not (needed := hidden & {*nets_in([*operands(rest), *scope.cell_inputs()])}):
                return hidden
            hidden -= needed

    def _kind(self, net: Net) -> str:
        return "reg" if net in self._procedural else "wire"

    def _header(self, name: str) -> list[str]:
        symbols = self.symbols
        ports = [(symbols.names[net], net, self._scope.ports[net]) for net in self.ports]
        ports += [(escaped(pin), net, is_input) for pin, (net, is_input) in self._pins.items()]
        lines = []
        for at, (port, net, is_input) in enumerate(ports, 1):
            end = "," * (at < len(ports))
            if port == symbols.names[net]:
                kind = "input wire" if is_input else f"output {self._kind(net)}"
                lines.append(symbols.declaration(net, kind, end))
            else:
                lines.append(f"output wire {vector(net.width)}{port}{end}")
        return [f"module {name} (", *_indented(lines), ");"]

    def _pin_drivers(self, driven: set[Net]) -> Iterator[str]:
        """For the outputs that repeat another port, or that nothing drives."""
        for pin, (net, is_input) in self._pins.items():
            if escaped(pin) != self.symbols.names[net]:
                yield f"assign {escaped(pin)} = {self.symbols.names[net]};"
            elif not is_input and net not in driven:
                yield f"assign {escaped(pin)} = {literal(net.init, net.width)};"

    def _declarations(self, nets: Iterable[Net], memories: Iterable[str] = ()) -> list[str]:
        late, self.symbols.declarations = self.symbols.declarations, []
        constants = [line for line in late if line.startswith("localparam")]
        own = [self.symbols.declaration(net, self._kind(net)) for net in nets]
        return [
            *constants,
            *own,
            *memories,
            *(line for line in late if not line.startswith("localparam")),
        ]

    def _instances(self) -> Iterator[list[str]]:
        symbols = self.symbols
        for child in self._scope.children:
            kind, writer = self._inner[child]
            pins = {writer.symbols.names[net]: symbols.names[net] for net in writer.ports}
            yield _instance(f"{kind} {symbols.parts[child]}", pins)
        for name, (_, instance, inputs, outputs) in zip(
            symbols.cells, self._scope.cells, strict=True
        ):
            pins = {escaped(pin): self._terms.text(term) for pin, term in inputs.items()}
            pins |= {escaped(pin): symbols.names[net] for pin, net in outputs.items()}
            given = [f".{escaped(key)}({parameter(v)})" for key, v in instance.parameters.items()]
            settings = f" #({', '.join(given)})" if given else ""
            head = f"{attributes(instance.attrs)}{escaped(instance.type)}{settings} {name}"
            yield [*self._terms.definitions(), *_instance(head, pins)]

    def _assignments(self, logic: _Logic) -> list[str]:
        lines: list[str] = []
        for net, pieces in logic.wires.items():
            name = self.symbols.names[net]
            if not pieces[1:] and (table := self._terms.table(name, pieces[0].value, (net, 0))):
                self._procedural.add(net)
                lines += [*self._terms.definitions(), *table]
                continue
            for each in pieces:
                written = self._assignment(each, "assign {} = {};")
                lines += [*self._terms.definitions(), *written]
        return lines

    def _assignment(self, assignment: Assignment, form: str) -> list[str]:
        target, lsb, width = assignment.target, assignment.lsb, assignment.value.width
        like: Place = (target.data, lsb) if target.op == "net" else None
        name = self.symbols.names[target.data] if like else self._terms.word(target)
        value = self._terms.value(assignment.value, like)
        lines = folded(form.format(selected(name, target.width, lsb, width), value))
        if like and width < target.width and (field := self.symbols.field(*like, width)):
            lines[0] = "  ".join([lines[0], *comment(" ".join(field.name.split()))])
        return lines

    def _clocked(self, statements: list[Statement], *, reset: bool) -> list[str]:
        if not statements:
            return []
        registers = _targets(statements)
        self._procedural.update(registers)
        cleared: list[Statement] = [
            Assignment(net.term, 0, const(net.init, net.width))
            for net in registers
            if not net.signal.reset_less
        ]
        if reset and self._design.reset:
            statements = statements + when(self._design.reset.term, cleared)
        return self._procedure(f"@(posedge {self.symbols.name(self._design.clock)})", statements)

    def _procedure(self, event: str, statements: list[Statement]) -> list[str]:
        body = list(self._statements(statements))
        return [*self._terms.definitions(), f"always {event} begin", *_indented(body), "end"]

    def _statements(self, statements: list[Statement]) -> Iterator[str]:
        for each in statements:
            if isinstance(each, Assignment):
                yield from self._assignment(each, "{} <= {};")
            elif isinstance(each, Message):
                yield from self._message(each)
            elif each.choice.keys is None:
                yield from self._if(each)
            else:
                yield from self._case(each, each.choice.keys)

    def _if(self, branch: Branch) -> Iterator[str]:
        opening = ""
        for at, condition in branch.choice.conditions.items():
            if at <= max(branch.bodies):
                test = "" if condition.equals(1) else f"if ({self._terms.text(condition)}) "
                yield from folded(f"{opening}{test}begin")
                yield from _indented(self._statements(branch.bodies.get(at, [])))
                opening = "end else "
        yield "end"

    def _case(self, branch: Branch, keys: Mapping[int, list[int]]) -> Iterator[str]:
        test = branch.choice.test
        has_default = max(branch.bodies) not in keys
        yield from folded(f"case ({self._terms.text(test)})")
        for at in branch.choice.conditions if has_default else branch.bodies:
            label = self._terms.keys(test, keys[at]) if at in keys else "default"
            body = list(self._statements(branch.bodies.get(at, []))) or [";"]
            block = ["begin", *_indented(body), "end"] if body[1:] else body
            yield from _indented([f"{label}: {block[0]}", *block[1:]])
        yield from ["endcase"] if has_default else ["  default: ;", "endcase"]

    def _message(self, message: Message) -> Iterator[str]:
        form, values = "", []
        for chunk in message.chunks:
            if isinstance(chunk, str):
                form += chunk.replace("%", "%%")
                continue
            term, spec = chunk
            kind = (spec["type"] or "d").lower()
            padded = "0" * (spec["fill"] == "0" or not spec["width"]) + str(spec["width"] or "")
            form += f"0{kind}" * (spec["show_base"] and kind != "d")
            form += "%c" if kind == "c" else f"%{padded}{kind}"
            text = self._terms.text(term).replace("\n", " ") if term.width else "1'b0"
            values.append(f"$signed({text})" if term.signed else f"$unsigned({text})")
        arguments = ", ".join([quoted(form), *values])
        yield from (
            [f"$display({arguments});", "$fatal;"] if message.fatal else [f"$write({arguments});"]
        )

    def _initial(self, registers: list[Net], memories: list[Memory]) -> Iterator[list[str]]:
        """The values at power-up. Those of a memory that is never written are part of the logic."""
        names = self.symbols.names
        optional = [f"{names[net]} = {literal(net.init, net.width)};" for net in registers]
        for memory in () if self._blank_memories else memories:
            name, depth = self.symbols.parts[memory], len(memory.rows)
            rows = [
                f"{name}[{at}] = {literal(v, memory.width)};"
                for at, v in enumerate(memory.rows)
                if v
            ]
            if len(rows) < depth:
                row = self.symbols.space.claim(f"{name}_row")
                loop = f"for ({row} = 0; {row} < {depth}; {row} = {row} + 1)"
                self.symbols.declarations.append(f"integer {row};")
                rows[:0] = folded(f"{loop} {name}[{row}] = {literal(0, memory.width)};")
            if memory.is_written:
                optional += rows
            else:
                yield ["initial begin", *_indented(rows), "end"]
        if optional:
            block = ["initial begin", *_indented(optional), "end"]
            yield [f"`ifndef {NO_INITIAL_VALUES}", *block, "`endif"]

    def _checks(self, checks: _Logic) -> list[str]:
        if not (checks.comb_messages or checks.sync_messages):
            return []
        registers = _targets(checks.updates)
        nets = [*registers, *checks.wires]
        for net in nets:
            self.symbols.add(net)
        body = [self._assignments(checks), self._clocked(checks.updates, reset=True)]
        if checks.comb_messages:
            body.append(self._procedure("@*", checks.comb_messages))
        messages = checks.sync_messages
        if self._design.reset and not self._checks_in_reset:
            messages = when(unary("~", self._design.reset.term), messages)
        body += [self._clocked(messages, reset=False), *self._initial(registers, [])]
        return [f"`ifdef {ASSERTIONS}", *_spaced([self._declarations(nets), *body]), "`endif"]


def _is_check(statement: Assignment | Message, hidden: set[Net]) -> bool:
    return isinstance(statement, Message) or statement.target.data in hidden


def _targets(statements: list[Statement]) -> list[Net]:
    assigned = (each.target for each in leaves(statements) if isinstance(each, Assignment))
    return list(dict.fromkeys(target.data for target in assigned if target.op == "net"))


def _docstring(source: object) -> str:
    """That of a class or of the nearest base with one; of Amaranth's own, just the summary."""
    for kind in type(source).__mro__:
        if kind.__module__.startswith(("amaranth.hdl", "amaranth.lib.wiring", "builtins")):
            break
        if text := inspect.cleandoc(vars(kind).get("__doc__") or ""):
            return text.split("\n\n")[0] if kind.__module__.startswith("amaranth.") else text
    return ""


def _instance(head: str, pins: Mapping[str, str]) -> list[str]:
    lines = [f"  .{pin}({value})," for pin, value in pins.items()]
    lines[-1:] = [line.removesuffix(",") for line in lines[-1:]]
    return [f"{head} (", *(part for line in lines for part in folded(line)), ");"]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


def _spaced(sections: Iterable[list[str]]) -> list[str]:
    return [line for section in sections if section for line in ("", *section)][1:]
