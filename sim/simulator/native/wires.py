"""Keeps the values of some logic from cycle to cycle, so that it is computed only when they change.

Nodes are coloured by the groups that they depend on and by the groups that depend on them. Along
any path the first set only grows and the second only shrinks, so colours form no cycle. A colour
that is large for its number of results is cut out, with a word of storage for each: a wire.
"""

from collections import defaultdict

from .blocks import merge_groups
from .nodes import Node, walk
from .simplify import Uses
from .storage import Array, Word
from .unit import Effect, Phase, Unit, Write, cone

__all__ = ["cut_input_wires", "cut_wires"]

# In operations.
_BLOCK_COST = 12
_WIRE_COST = 3

_Colour = tuple[int, int]  # sources and users, as sets of bits


def cut_wires(unit: Unit) -> None:
    """Adds writes of `Phase.WIRE`, in a valid order, and makes the effects at the edge use them."""
    effects = [effect for effect in unit.effects if effect.phase is Phase.EDGE]
    merge_groups(effects)
    nodes = cone(effects)
    colours = _colours(effects, nodes)
    results = {root for effect in effects for root in effect.roots}
    results |= {arg for node in nodes for arg in node.args if colours[arg] != colours[node]}
    results &= _always_needed(effects)
    whole: defaultdict[int, int] = defaultdict(int)
    for sources, users in colours.values():
        whole[users] |= sources
    candidates: defaultdict[_Colour, list[Node]] = defaultdict(list)
    for node in nodes:
        sources, users = colours[node]
        is_private = users.bit_count() == 1 and (sources & users or sources == whole[users])
        if node in results and node.op not in ("table", "window") and not is_private:
            candidates[sources, users].append(node)

    wires: dict[Node, Word] = {}

    def cost(roots: list[Node]) -> int:
        behind = walk(roots, lambda node: () if node in wires else node.args)
        return sum(node.op != "const" for node in behind)

    groups = []
    for colour in sorted(candidates, key=lambda c: c[0].bit_count() - c[1].bit_count()):
        group = [node for node in candidates[colour] if cost([node]) > _WIRE_COST]
        if cost(group) >= _BLOCK_COST + _WIRE_COST * len(group):
            groups.append(group)
            wires |= {
                node: Word(Array(f"w{node.id}", 1, node.width), 0, node.width) for node in group
            }
    unit.arrays += [word.array for word in wires.values()]

    def rewired(roots: list[Node], own: list[Node]) -> dict[Node, Node]:
        cut = wires.keys() - own
        new: dict[Node, Node] = {}
        for node in walk(roots, lambda node: () if node in cut else node.args):
            if node in cut:
                new[node] = unit.graph.load(wires[node])
            else:
                args = tuple(new[arg] for arg in node.args)
                new[node] = unit.graph.node(node.op, args, node.width, node.detail)
        return new

    new = rewired([root for effect in effects for root in effect.roots], [])
    unit.effects = [e.rewired(new) if e.phase is Phase.EDGE else e for e in unit.effects]
    for index, group in enumerate(groups):
        new = rewired(group, group)
        unit.effects += [
            Write(phase=Phase.WIRE, group=f"wires{index}", word=wires[node], value=new[node])
            for node in group
        ]


def cut_input_wires(unit: Unit) -> None:
    """For a vector unit: keeps what it derives from one varying input alone."""
    effects = [effect for effect in unit.effects if effect.phase is Phase.EDGE]
    nodes = cone(effects)
    sources: dict[Node, frozenset[Word]] = {}
    for node in nodes:
        sources[node] = frozenset(node.words).union(*(sources[arg] for arg in node.args))

    def is_derived(node: Node) -> bool:
        return len(sources[node]) == 1 and all(word.array.pitch for word in sources[node])

    results = {arg for node in nodes if not is_derived(node) for arg in node.args}
    # What only a special mode needs is computed in that mode, so count the modes that each needs.
    contexts = Uses(unit, effects).contexts
    modes = {
        node: sum(value and not bit.varying for bit, value in contexts.get(node, ()))
        for node in results
        if node.varying and is_derived(node) and _size(node) >= _WIRE_COST
    }
    new: dict[Node, Node] = {}
    wires: list[Effect] = []
    for node in nodes:
        if node in modes and modes[node] == min(modes.values()):
            unit.arrays.append(Array(f"w{node.id}", 1, node.width, varying=True))
            word = Word(unit.arrays[-1], 0, node.width)
            wires.append(Write(phase=Phase.WIRE, group="", word=word, value=node, across=True))
            new[node] = unit.graph.load(word)
        else:
            args = tuple(new[arg] for arg in node.args)
            new[node] = unit.graph.node(node.op, args, node.width, node.detail)
    unit.effects = wires + [e.rewired(new) if e.phase is Phase.EDGE else e for e in unit.effects]


def _size(node: Node) -> int:
    return sum(bool(each.args) for each in walk([node], lambda each: each.args))


def _colours(effects: list[Effect], nodes: list[Node]) -> dict[Node, _Colour]:
    bits: defaultdict[object, int] = defaultdict(lambda: 1 << len(bits))
    writers = {word: effect.group for effect in effects for word in effect.writes}
    sources, users = dict.fromkeys(nodes, 0), dict.fromkeys(nodes, 0)
    for node in nodes:
        for word in node.words:
            sources[node] |= bits[writers.get(word, word.array)]
        for arg in node.args:
            sources[node] |= sources[arg]
    for effect in effects:
        for root in effect.roots:
            users[root] |= bits[effect.group]
    for node in reversed(nodes):
        for arg in node.args:
            users[arg] |= users[node]
    return {node: (sources[node], users[node]) for node in nodes}


def _always_needed(effects: list[Effect]) -> set[Node]:
    """Logic behind an enable stays there, where it costs nothing while the enable is off."""

    def operands(node: Node) -> tuple[Node, ...]:
        return node.args[:1] if node.op == "mux" else node.args

    roots = (root for effect in effects for root in effect.roots[: effect.resets + 1])
    return set(walk(roots, operands))
