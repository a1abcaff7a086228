"""From a rewritten network to the nodes that its file needs, in no format yet."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from ..network import Network, Node, Value
from ..network import operators as op
from ..network.windows import Conv

__all__ = ["Change", "LogSoftmax", "Splice", "Step", "TensorShapes", "Unwritable", "splices"]

# The results of a file's nodes. What the file leaves open of a shape is None.
TensorShapes = Mapping[str, Sequence[int | str | None] | None]


class Unwritable(Exception):
    """The change needs a node that cannot be written into the file."""


@dataclass(frozen=True)
class LogSoftmax(op.Operator):
    """The network spells this out, but ONNX has a name for it."""

    axis: int


class Change(NamedTuple):
    old: Network
    new: Network
    images: Mapping[Value, Value]  # the new network's value for each result of the old
    scaled: Collection[Value] = ()  # old values whose images hold other numbers
    spellings: Mapping[Value, Node] = {}  # shorter ways to compute new values


class Step(NamedTuple):
    """One new node. An operand is a constant, or the name of a tensor."""

    result: str
    operator: op.Operator
    operands: tuple[str | np.ndarray, ...]
    shape: tuple[int, ...]

    @property
    def fixes_a_shape(self) -> bool:
        """Whether it holds only for the shapes that the network was read with."""
        if isinstance(self.operator, op.Reshape | op.Expand | op.Slice):
            return True
        constants = (each for each in self.operands if isinstance(each, np.ndarray))
        planes = any(sum(size > 1 for size in each.shape) > 1 for each in constants)
        return planes and not isinstance(self.operator, op.MatMul | Conv)


Splice = list[Step]  # the last gives a tensor of the file anew, and the others have new names


def splices(change: Change, tensors: TensorShapes) -> list[Splice]:
    """In the file's order. A name of the file never changes its meaning, so no reader is misled."""
    names = _names(change.old, tensors)
    live = {node.output for node in change.new.nodes}
    known = {value: name for name, value, _ in change.old.inputs}  # new values that the file has
    altered: set[Value] = set()  # old values that the file cannot give as they are now needed
    fresh, found = _fresh_names(tensors), []
    for node in change.old.nodes:
        value, image = node.output, change.images[node.output]
        same = _is_copy(node, image, change.images) and altered.isdisjoint(node.inputs)
        if value in change.scaled or (not same and value not in names):
            altered.add(value)
        elif not same and image in live and image not in known:
            found.append(_steps(image, names[value], known, fresh, change.spellings))
        elif same and value in names:
            known.setdefault(image, names[value])
    return found


def _is_copy(node: Node, image: Value, images: Mapping[Value, Value]) -> bool:
    operands = tuple(images.get(value, value) for value in node.inputs)
    return bool(
        image.node and (image.node.operator, image.node.inputs) == (node.operator, operands)
    )


def _names(network: Network, tensors: TensorShapes) -> dict[Value, str]:
    """The values that are tensors of the file. A node's inner values may share its name."""
    last = {node.output.name: node.output for node in network.nodes}
    named = {v: name for name, v in last.items() if name in tensors and _fits(v, tensors[name])}
    return {value: name for name, value, _ in network.outputs if name in tensors} | named


def _fits(value: Value, declared: Sequence[int | str | None] | None) -> bool:
    if declared is None:
        return True
    pairs = zip(declared, value.shape, strict=False)
    sizes_agree = all(size == actual for size, actual in pairs if isinstance(size, int))
    return len(declared) == value.rank and sizes_agree


def _fresh_names(taken: Collection[str]) -> Iterator[str]:
    return (name for index in count() if (name := f"fix_{index}") not in taken)


def _steps(
    root: Value,
    name: str,
    known: dict[Value, str],
    fresh: Iterator[str],
    spellings: Mapping[Value, Node],
) -> list[Step]:
    """The nodes between what is `known` and `root`, which all become known."""
    steps, waiting = [], [root]
    while waiting:
        value = waiting[-1]
        node = spellings.get(value, value.node)
        if node is None or value.dtype != op.FLOAT:
            raise Unwritable(f"{value.name!r} is no floating-point result of a node")
        if missing := [v for v in node.inputs if v not in known and not v.is_constant]:
            waiting.append(missing[0])
            continue
        known[waiting.pop()] = name if value is root else next(fresh)
        operands = tuple(v.data if v.is_constant else known[v] for v in node.inputs)
        steps.append(Step(known[value], node.operator, operands, value.shape))
    return steps
