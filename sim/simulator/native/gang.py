"""Computes the control logic of all the copies of a unit at once, although the rest cannot be.

A unit with children, or with memories that each copy addresses for itself, is no vector unit. But
its narrow registers and the logic between them can still be vectors: they form its gang. Wide
state and the children's inputs stay with each copy. The two sides meet in stored words:

    imports            gang                     each copy
    narrow results --> narrow state, checks --> wide state, children
    of wide logic      and exports
"""

from collections.abc import Callable
from dataclasses import replace

from .blocks import merge_groups
from .graph import Graph
from .nodes import Node, walk
from .simplify import Uses, with_new_roots
from .storage import HALF, Array, Word
from .unit import Effect, Phase, Unit, Write, cone

__all__ = ["MOST_GANG_BITS", "MOST_GANG_ROWS", "form_gang"]

MOST_GANG_BITS = 192  # a value up to this long is cut into narrow words, and so can join
MOST_GANG_ROWS = 8  # of a memory in the gang, where a read costs an operation for each row
_COSTLY = 32  # operations
_VECTOR_OPS = {"slice", "fill", "not", "add", "sub", "mul", "shl", "shr", "and", "or", "xor"}
_VECTOR_OPS |= {"eq", "lt", "mux"}


def form_gang(unit: Unit) -> None:
    """Moves what it can of a unit's effects to a graph across its copies."""
    for array in unit.arrays:
        array.varying = array.width <= HALF and array.rows <= MOST_GANG_ROWS
    _Gang(unit).form()


class _Gang:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.graph = Graph(across=True, size=HALF)
        ports = (port for port in unit.ports.values() if port.count == 1)
        shared = {word for port in ports for word in port.inner}
        self.uniform: set[Node] = set()  # the same in every copy
        for node in cone(unit.effects):
            if shared.issuperset(node.words) and self.uniform.issuperset(node.args):
                self.uniform.add(node)
        self.imports: dict[Node, Word] = {}

    def form(self) -> None:
        unit = self.unit
        edge = [effect for effect in unit.effects if effect.phase is Phase.EDGE]
        outputs = [effect for effect in unit.effects if effect.phase is Phase.OUTPUT]

        # Imports are out of date after the edge, so outputs must do without them.
        after = self._vectors(outputs)
        together = [e for e in outputs if _is_narrow(e) and after.issuperset(e.roots)]
        alone = [effect for effect in outputs if effect not in together]
        together = self._across(together)

        members = [effect for effect in edge if _is_narrow(effect)]
        others = [effect for effect in edge if not _is_narrow(effect)]
        imports = self._import(members)
        exports, others = self._export(others)
        members = self._across(exports + [replace(effect, phase=Phase.GANG) for effect in members])
        unit.effects = [*imports, *members, *others, *together, *alone]

    def _is_vector_op(self, node: Node) -> bool:
        is_op = node.op in _VECTOR_OPS or (node.op == "load" and node.detail.varying)
        return is_op and node.reach <= HALF

    def _vectors(self, effects: list[Effect]) -> set[Node]:
        """The nodes behind some effects that the gang can compute from what it has."""
        found = {node for node in self.uniform if node.width <= HALF} | set(self.imports)
        for node in cone(effects):
            if self._is_vector_op(node) and found.issuperset(node.args):
                found.add(node)
        return found

    def _import(self, members: list[Effect]) -> list[Effect]:
        """Each copy stores the values that the gang needs and cannot compute."""

        def is_foreign(node: Node) -> bool:
            return node not in self.uniform and not self._is_vector_op(node)

        contexts = Uses(self.unit, members).contexts
        writes: list[Effect] = []
        for node in filter(is_foreign, _behind(members, is_foreign)):
            word = self.imports[node] = self._word("i", node)
            # Conditions that cost a copy nothing to test spare it values that nothing will use.
            guard = [
                (bit, value)
                for bit, value in sorted(contexts.get(node, ()), key=lambda each: each[0].id)
                if bit in self.uniform or (bit.op == "load" and _is_costly(node))
            ]
            sources = {w.array.name for n in walk([node], lambda n: n.args) for w in n.words}
            group = " ".join(sorted(sources))
            writes.append(Write(phase=Phase.WIRE, group=group, guard=guard, word=word, value=node))
        merge_groups(writes)
        return writes

    def _export(self, others: list[Effect]) -> tuple[list[Effect], list[Effect]]:
        """The gang stores the values that the copies need of it, before it updates its state."""
        vectors, graph = self._vectors(others) - self.uniform, self.unit.graph
        exports: list[Effect] = []
        new: dict[Node, Node] = {}
        for node in _behind(others, vectors.__contains__):
            if node in self.imports:
                new[node] = graph.load(self.imports[node])
            elif node in vectors:
                word = self._word("e", node)
                exports.append(Write(phase=Phase.GANG, group="", word=word, value=node))
                new[node] = graph.load(word)
            elif node.op == "load" and node.detail.varying:  # at a row that only the copy knows
                new[node] = self._snapshot(node, new[node.args[0]], exports)
            else:
                args = tuple(new[arg] for arg in node.args)
                new[node] = graph.node(node.op, args, node.width, node.detail)
        others = [
            effect.rewired(new, group=effect.writes[0].array.name if effect.writes else "checks")
            for effect in others
        ]
        merge_groups(others)
        return exports, others

    def _snapshot(self, load: Node, row: Node, exports: list[Effect]) -> Node:
        """A read of a memory of the gang's, from an export of each of its rows."""
        graph, value = self.unit.graph, self.unit.graph.zero
        for at in map(graph.const, range(load.detail.array.rows)):
            word = self._word(f"e{at.detail}_", load)
            old = graph.load(load.detail, at)
            exports.append(Write(phase=Phase.GANG, group="", word=word, value=old))
            value = graph.mux(graph.eq(row, at), graph.load(word), value)
        return value

    def _word(self, prefix: str, node: Node) -> Word:
        self.unit.arrays.append(Array(f"{prefix}{node.id}", 1, node.width, varying=True))
        return Word(self.unit.arrays[-1], 0, node.width)

    def _across(self, effects: list[Effect]) -> list[Effect]:
        """The same effects, on vectors. Each copy picks its own row of a memory."""
        g = self.graph
        new: dict[Node, Node] = {}
        for node in _behind(effects, self.imports.__contains__):
            if node in self.imports:
                new[node] = g.load(self.imports[node])
            elif node.op == "load" and node.args and (row := new[node.args[0]]).varying:
                new[node] = g.load(node.detail, g.zero)
                for at in map(g.const, range(1, node.detail.array.rows)):
                    new[node] = g.mux(g.eq(row, at), g.load(node.detail, at), new[node])
            else:
                new[node] = g.rebuilt(node, tuple(new[arg] for arg in node.args))

        result: list[Effect] = []
        for effect in filter(None, (with_new_roots(effect, new) for effect in effects)):
            effect.across = True
            if isinstance(effect, Write) and effect.row and effect.row.varying:
                rows = map(g.const, range(min(effect.word.array.rows, effect.row.limit + 1)))
                result += [
                    replace(effect, row=at, guard=[*effect.guard, (g.eq(effect.row, at), True)])
                    for at in rows
                ]
            else:
                result.append(effect)
        return result


def _is_narrow(effect: Effect) -> bool:
    if effect.writes:
        return effect.writes[0].varying
    return all(arg.width <= HALF for arg in effect.args)


def _is_costly(node: Node) -> bool:
    return len(walk([node], lambda each: each.args)) > _COSTLY


def _behind(effects: list[Effect], is_leaf: Callable[[Node], bool]) -> list[Node]:
    """Like `cone`, but it looks no further than the leaves."""
    roots = (root for effect in effects for root in effect.roots)
    return walk(roots, lambda node: () if is_leaf(node) else node.args)
