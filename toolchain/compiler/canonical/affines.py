"""Moves constant factors, offsets and activations next to a product, whose task takes them in.

relu(concat(conv, conv) * s + t)  ->  concat(relu(conv * s + t), relu(conv * s + t))
transpose(matmul) * s             ->  transpose(matmul * s)
conv(x * s + t, w)                ->  conv(x, w * s) + conv(t, w)
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...network import FP16_LEAST_NORMAL, FP16_MAX, Builder, Network, Node, Value, rewrite
from ...network import operators as op
from ...network.folding import distinct
from ...network.windows import Conv
from ..activations import ACTIVATIONS
from ..sharpness import LARGEST_OFFSET, sharp_values

__all__ = ["Readers", "absorb_affines", "channel_axis", "readers_of"]

_ARITHMETIC = ("add", "sub", "mul", "div")
_DEPTH = 8
_LEAST_FACTOR = 2.0**-8  # what a weight loses as a subnormal then stays below the sum's last bit


Readers = dict[Value, list[Node | None]]  # None stands for a result of the network


def readers_of(network: Network) -> Readers:
    readers: Readers = defaultdict(list)
    for node in network.nodes:
        for value in set(node.inputs):
            readers[value].append(node)
    for value in network.results():
        readers[value].append(None)
    return readers


def absorb_affines(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    readers = readers_of(network)
    sharp, shared, plain = sharp_values(network), set[Value](), set[Value]()

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        for old, new in zip(node.inputs, operands, strict=True):
            if len(readers[old]) > 1 or (old.node and old.node.origins[0] in network.on_host):
                shared.add(new)
            if all(reader and _takes_affine(reader, old) for reader in readers[old]):
                plain.add(new)
        if node.output in sharp or not operands:
            return None
        if operands[0] in plain and _takes_affine(node, node.inputs[0]):
            return _into_weights(b, node, operands[0], operands[1], shared)
        return _hoisted(b, node, operands, shared)

    return rewrite(network, rule)


def _tensor_and_constant(node: Node) -> tuple[Value, Value] | None:
    """The operands of `x + c`, `x - c`, `x * c` or `x / c`."""
    if not isinstance(node.operator, op.Binary) or node.operator.function not in _ARITHMETIC:
        return None
    x, constant = node.inputs
    if x.is_constant and node.operator.function in ("add", "mul"):
        x, constant = constant, x
    fits = isinstance(constant.stored, np.ndarray) and x.shape == node.output.shape
    return (x, constant) if fits and x.dtype == op.FLOAT else None


def channel_axis(x: Value, shared: set[Value], depth: int = _DEPTH) -> int | None:
    """If the task of a product can go on to work on `x`: the axis of its outputs."""
    node = x.node
    if node is None or x in shared or not depth:
        return None
    if node.operator.sums:
        return 1 if isinstance(node.operator, Conv) else x.rank - 1
    pair = _tensor_and_constant(node)
    return channel_axis(pair[0], shared, depth - 1) if pair else None


def _hoisted(b: Builder, node: Node, operands: list[Value], shared: set[Value]) -> Value | None:
    """`node` ahead of the moves that lie between it and one or more products."""
    if pair := _tensor_and_constant(replace(node, inputs=tuple(operands))):
        x, constant = pair[0], np.broadcast_to(distinct(pair[1].data), pair[0].shape)
    elif isinstance(node.operator, op.Unary) and node.operator.function in ACTIVATIONS:
        x, constant = operands[0], None
    else:
        return None
    if not (x.node and x.node.operator.moves and _reaches_products(x, constant, shared)):
        return None

    def rebuilt(x: Value, constant: np.ndarray | None) -> Value:
        if x.node is None or not x.node.operator.moves:
            return b.apply(node.operator, x, *([] if constant is None else [distinct(constant)]))
        parts = zip(x.node.inputs, _shares(x.node, constant) or (), strict=True)
        result = b.apply(x.node.operator, *(rebuilt(*part) for part in parts))
        if result.node:
            result.node.origins = x.node.origins
        return result

    return rebuilt(x, constant)


def _reaches_products(
    x: Value, constant: np.ndarray | None, shared: set[Value], depth: int = _DEPTH
) -> bool:
    if (axis := channel_axis(x, shared)) is not None:
        return constant is None or (held := distinct(constant)).size == held.shape[axis]
    shares = _shares(x.node, constant) if x.node and depth and x not in shared else None
    parts = zip(x.node.inputs, shares, strict=True) if x.node and shares else ()
    return bool(shares) and all(_reaches_products(*part, shared, depth - 1) for part in parts)


def _shares(move: Node, constant: np.ndarray | None) -> list[np.ndarray | None] | None:
    """What each operand of `move` meets of a constant that has the shape of its result."""
    if not isinstance(move.operator, op.Concat | op.Transpose | op.Reshape):
        return None
    if constant is None:
        return [None] * len(move.inputs)
    match move.operator:
        case op.Concat(axis):
            ends = np.cumsum([part.shape[axis] for part in move.inputs[:-1]])
            return [*np.split(constant, ends, axis)]
        case op.Transpose(axes):
            return [constant.transpose(np.argsort(axes))]
    held, shape = distinct(constant), move.inputs[0].shape
    varying = [axis for axis, size in enumerate(held.shape) if size > 1]
    if not varying:
        return [np.broadcast_to(held.reshape(()), shape)]
    behind = math.prod(constant.shape[varying[-1] + 1 :])
    for axis, size in enumerate(shape):
        if math.prod(shape[axis + 1 :]) == behind and size == held.size:
            whole = size == math.prod(constant.shape[varying[0] : varying[-1] + 1])
            column = held.reshape(size, *[1] * (len(shape) - 1 - axis))
            return [np.broadcast_to(column, shape)] if whole else None
    return None


def _takes_affine(node: Node, x: Value) -> bool:
    """Whether `node` multiplies `x` by plain weights."""
    if not (isinstance(node.operator, Conv | op.MatMul) and node.inputs[0] is x):
        return False
    weights = node.inputs[1]
    shaped = isinstance(node.operator, Conv) or weights.rank == 2
    plain = isinstance(weights.stored, np.ndarray) and distinct(weights.stored).size == weights.size
    return shaped and plain and node.output.dtype == op.FLOAT


def _affine_of(x: Value, shared: set[Value]) -> tuple[Value, np.ndarray, np.ndarray]:
    """`x` as `source * scale + offset`, as far back as its makers serve only `x`."""
    scale, offset = np.ones(()), np.zeros(())
    for depth in range(_DEPTH):
        if not (x.node and (pair := _tensor_and_constant(x.node))) or (depth and x in shared):
            break
        function, constant = getattr(x.node.operator, "function", ""), distinct(pair[1].data)
        if function in ("add", "sub"):
            offset = offset + scale * (constant if function == "add" else -constant)
        else:
            scale = scale * constant if function == "mul" else scale / constant
        x = pair[0]
    return x, scale, offset


def _into_weights(b: Builder, node: Node, x: Value, w: Value, shared: set[Value]) -> Value | None:
    """A norm ahead of a product, within its weights and its bias.

    A lone factor stays where it is, as that is how a user keeps a sum in the accumulator's range.
    """
    conv = node.operator if isinstance(node.operator, Conv) else None
    with np.errstate(all="ignore"):
        source, scale, offset = _affine_of(x, shared)
    axis = 1 - x.rank if conv else -1
    if not (source.is_summed and offset.size > 1 and offset.any()):
        return None
    for part in (scale, offset):
        if part.size > 1 and (part.ndim < -axis or part.size != part.shape[axis]):
            return None
    if conv and any(sweep.before or sweep.after for sweep in conv.sweeps):
        return None  # the padding would have to be the offset
    scale, offset = (np.broadcast_to(part.ravel(), x.shape[axis]) for part in (scale, offset))
    if not (abs(offset).max() <= LARGEST_OFFSET and np.isfinite(scale).all()):
        return None
    groups, weights = conv.groups if conv else 1, w.data if conv else w.data.T
    kernel = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    scale, offset = (part.reshape(groups, 1, -1, 1).astype(np.float32) for part in (scale, offset))
    scaled, bias = kernel * scale, np.einsum("goit,gi->go", kernel, offset[:, 0, :, 0]).ravel()
    peaks = abs(scaled).max(axis=(1, 3), keepdims=True)
    faint = (peaks > 0) & (peaks < FP16_LEAST_NORMAL) & (abs(scale) < _LEAST_FACTOR)
    if faint.any() or not peaks.max() <= FP16_MAX or not abs(bias).max() <= LARGEST_OFFSET:
        return None
    scaled = scaled.reshape(weights.shape)
    sums = b.apply(node.operator, source, b.constant(scaled if conv else scaled.T, w.name))
    return b.add(sums, b.per_channel(bias, sums) if conv else bias)
