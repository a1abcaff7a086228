"""All that observer.py must know to reach any signal of a unit in a built model, as plain data.

The model computes only what its state and its outputs need. The description has the logic behind
every named signal, down to words of that state, and says where each word lies.
"""

from typing import Any

from amaranth.hdl import Signal

from ..design.signals import arrays, memories, named_signals
from .layout import Layout
from .nodes import Node, walk
from .storage import WORD, Word
from .unit import Unit

__all__ = ["describe"]


def describe(unit: Unit, layout: Layout) -> dict[str, Any]:
    """Values are lists of `Bits`, whose node numbers are the keys of `nodes`."""
    logic, definition = unit.logic, unit.logic.definition
    logic.translate_the_rest()

    def bits(signal: Signal) -> list[int]:
        return logic.bits(definition.nets(signal))

    inputs = {}  # a child's inputs are stored only at the clock edge, so they are the parent's bits
    for name in (name for name, _, inward in definition.ports if inward and unit.origin):
        low = 0
        for word in unit.ports[name].inner:
            inputs[word], low = {"port": name, "low": low, "width": word.width}, low + word.width

    def place(word: Word) -> dict[str, Any]:
        return inputs.get(word) or _address(unit, layout, word)

    def entry(node: Node) -> list[Any]:
        detail = [place(word) for word in node.words] or node.detail
        return [node.op, [arg.id for arg in node.args], node.width, detail]

    signals = {slot.name: bits(slot.signal) for slot in named_signals(definition.fragment)}
    children: dict[str, Any] = {}
    for stem, array in arrays(definition.fragment):
        for child in (child for child in unit.children if child.origin is array):
            feeds = {name: logic.bits(nets) for name, nets in child.feeds.items()}
            widths = {name: child.ports[name].width for name in feeds}
            children[stem] = {"name": child.name, "feeds": feeds, "widths": widths}
    values = [*signals.values(), *(v for c in children.values() for v in c["feeds"].values())]
    roots = (unit.graph.nodes[at] for at in sorted({bit // WORD for v in values for bit in v}))
    return {
        "count": unit.count,
        "vector": unit.vector,
        "nodes": {node.id: entry(node) for node in walk(roots, lambda node: node.args)},
        "signals": signals,
        "memories": {
            name: [place(word) for word in logic.memories[definition.memories[memory]]]
            for name, memory in memories(definition.fragment)
        },
        "children": children,
    }


def _address(unit: Unit, layout: Layout, word: Word) -> dict[str, Any]:
    """In bits: where the word starts, and how far each instance, parent, copy and row moves it."""
    home = layout.homes[word.array]
    columns, run = home.shape[1], home.shape[2] if len(home.shape) > 2 else 1
    return {
        "width": word.width,
        home.area: 1,
        "start": WORD * (home.start + (word.row * columns + word.column) * run),
        "instance" if home.own or word.child else "parent": WORD * home.stride,
        "copy": unit.pitch(word.array) if word.varying else 0,
        **({"mask": 1} if word.array.holds_masks else {}),
        "row": WORD * columns * run,
    }
