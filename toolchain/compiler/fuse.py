"""Pass 2: gives nodes the forms that one task computes, and merges those that share a task.

It makes these operators:

- `conv` and `linear`: constant `weights` [output][input]..., a `scale` and a `bias` for each
  output channel, and perhaps an `activation`.
- `affine`: `x * scale + bias`, for constant arrays that broadcast to x.
- `activation`: a ReLU or a table.
- `pad`: the `widths` before and after each axis, a `mode` and a `value`.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from .activations import ACTIVATIONS, RELU, activation_of
from .graph import FP16_MAX, Graph, Node, Unsupported
from .step import MAX_TAPS

__all__ = ["RANGE_SHIFT", "fuse"]

# Folding a lone factor of 2^4 or more, or 2^-4 or less, into the weights would move the sum toward
# an end of the accumulator's range. Such a factor is also how a user keeps it away from there.
RANGE_SHIFT = 4

_TAKES_RELU = ("affine", "Add", "Sub", "Mul", "Sum")
_TAKES_SQUARES = ("ReduceMean", "ReduceSum")


def fuse(graph: Graph) -> None:
    readers = Counter([*graph.outputs, *(name for n in graph.nodes for name in set(n.inputs))])
    makers: dict[str, Node] = {}
    nodes = []
    for node in graph.nodes:
        try:
            with np.errstate(all="ignore"):
                node = _canonical(node, graph)
                first = makers.get(node.inputs[0]) if readers[node.inputs[0]] == 1 else None
                merged = first is not None and _absorb(first, node, graph)
        except Unsupported as reason:
            graph.refuse(node.principal, reason)
            continue
        if first and merged:
            first.outputs, first.origin = node.outputs, first.origin + node.origin
            node = first
        else:
            nodes.append(node)
        makers[node.outputs[0]] = node
    graph.nodes = nodes


def _canonical(node: Node, graph: Graph) -> Node:
    if graph.dtypes[node.outputs[0]].kind not in "bf":
        return node
    if node.operator in ACTIVATIONS:
        return _as(node, "activation", activation=activation_of(node, graph))
    rewrite = _REWRITES.get(node.operator)
    return (rewrite and rewrite(node, graph)) or node


def _as(node: Node, operator: str, source: int = 0, **attributes: object) -> Node:
    return replace(node, operator=operator, inputs=[node.inputs[source]], attributes=attributes)


def _affine(node: Node, scale: object = 1.0, bias: object = 0.0, source: int = 0) -> Node:
    return _as(node, "affine", source, scale=np.asarray(scale, float), bias=np.asarray(bias, float))


def _weighted(
    node: Node, operator: str, weights: np.ndarray, scale: float, bias: np.ndarray
) -> Node:
    scales, biases = np.full(len(weights), scale), np.zeros(len(weights)) + bias
    return _as(node, operator, **node.attributes, weights=weights, scale=scales, bias=biases)


def _conv(node: Node, graph: Graph) -> Node:
    weights = graph.constants[node.inputs[1]]
    bias = graph.constants.get(node.input(2), np.zeros(len(weights)))
    if bias.shape != (len(weights),):
        raise Unsupported(f"a bias of {list(bias.shape)} does not fit {len(weights)} channels")
    return _weighted(node, "conv", weights, 1.0, bias)


def _matmul(node: Node, graph: Graph) -> Node | None:
    weights = graph.constants.get(node.inputs[1])
    if weights is None or weights.ndim != 2 or node.attributes.get("transA"):
        return None
    weights = weights if node.attributes.get("transB") else weights.T
    bias = graph.constants.get(node.input(2)) if node.input(2) else np.zeros(())
    if bias is None or not _per_channel(bias, len(weights), -1):
        return None
    bias = node.attributes.get("beta", 1.0) * bias.astype(float).ravel()
    return _weighted(node, "linear", weights, node.attributes.get("alpha", 1.0), bias)


def _batch_normalization(node: Node, graph: Graph) -> Node:
    if node.attributes.get("training_mode"):
        raise Unsupported("training mode is not supported")
    shape = graph.shapes[node.inputs[0]]
    parameters = [graph.constants[name].astype(float) for name in node.inputs[1:]]
    if any(parameter.shape != shape[1:2] for parameter in parameters):
        raise Unsupported("it needs one scale, bias, mean and variance for each channel")
    gain, bias, mean, variance = (p.reshape(-1, *[1] * (len(shape) - 2)) for p in parameters)
    scale = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return _affine(node, scale, bias - mean * scale)


def _arithmetic(node: Node, graph: Graph) -> Node | None:
    source = int(node.inputs[0] in graph.constants)
    constant = graph.constants.get(node.inputs[1 - source])
    if constant is None or graph.shapes[node.inputs[source]] != graph.shapes[node.outputs[0]]:
        return None
    constant = constant.astype(float)
    match node.operator, source:
        case "Add", _:
            return _affine(node, 1, constant, source)
        case "Mul", _:
            return _affine(node, constant, 0, source)
        case "Sub", 0:
            return _affine(node, 1, -constant)
        case "Sub", 1:
            return _affine(node, -1, constant, source)
        case "Div", 0:
            return _affine(node, 1 / constant)
    return None


def _pad(node: Node, graph: Graph) -> Node:
    widths = np.zeros((len(graph.shapes[node.inputs[0]]), 2), int)
    pads = graph.constants[node.inputs[1]]
    value = graph.constants.get(node.input(2), np.zeros(()))
    axes = graph.constants.get(node.input(3), np.arange(len(widths)))
    if value.size != 1 or pads.size != 2 * axes.size:
        raise Unsupported("it needs one value, and two pads for each axis")
    widths[axes.ravel()] = pads.reshape(2, -1).T
    mode = node.attributes.get("mode", b"constant").decode(errors="replace")
    return _as(node, "pad", widths=widths, mode=mode, value=float(value.item()))


_REWRITES = {
    "BatchNormalization": _batch_normalization,
    "Conv": _conv,
    "Neg": lambda node, _: _affine(node, -1),
    "Not": lambda node, _: _affine(node, -1, 1),
    "Pad": _pad,
    **dict.fromkeys(("Gemm", "MatMul"), _matmul),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
}


def _per_channel(values: np.ndarray, channels: int, axis: int) -> bool:
    """Whether `values` varies only along `axis`, which counts from the end."""
    return values.size == 1 or (
        values.ndim >= -axis and values.size == values.shape[axis] == channels
    )


def _absorb(first: Node, second: Node, graph: Graph) -> bool:
    """Makes `first` do the work of `second` too, if one task can."""
    mine, theirs = first.attributes, second.attributes
    if "activation" in mine:
        return False
    if second.operator == "activation":
        relu = theirs["activation"] is RELU and first.operator in _TAKES_RELU
        if (relu and (first.operator != "Sum" or len(first.inputs) > 1)) or "weights" in mine:
            mine["activation"] = theirs["activation"]
            return True
    elif second.operator == "affine" and "weights" in mine:
        return _fold_into_weights(first, theirs["scale"], theirs["bias"])
    elif second.operator == first.operator == "affine":
        if not mine["bias"].any() and (theirs["scale"] == 1).all():
            mine["bias"] = theirs["bias"]
            return True
    elif (first.operator, second.operator) == ("pad", "conv"):
        return _fold_padding(first, second)
    elif second.operator in _TAKES_SQUARES and _is_square(first, graph):
        # The planar engine keeps the squares in 24 bits, where they cannot overflow.
        first.operator, first.inputs = second.operator, [first.inputs[0], *second.inputs[1:]]
        first.attributes = theirs | {"squared": True}
        return True
    return False


def _fold_padding(pad: Node, conv: Node) -> bool:
    widths, settings = pad.attributes["widths"], conv.attributes
    if (pad.attributes["mode"], pad.attributes["value"]) != ("constant", 0) or widths[:2].any():
        return False
    pads = widths[2:].T.ravel() + settings.get("pads", 0)
    automatic = settings.get("auto_pad", b"").startswith(b"SAME")
    if automatic or (widths < 0).any() or (pads > MAX_TAPS).any():
        return False
    pad.operator, pad.attributes = "conv", settings | {"pads": pads.tolist()}
    return True


def _is_square(node: Node, graph: Graph) -> bool:
    if node.operator == "Pow":
        return graph.constants[node.inputs[1]].tolist() in (2, [2]) and (
            graph.shapes[node.inputs[0]] == graph.shapes[node.outputs[0]]
        )
    return node.operator == "Mul" and node.inputs[0] == node.inputs[1]


def _fold_into_weights(node: Node, scale: np.ndarray, bias: np.ndarray) -> bool:
    weights = node.attributes["weights"]
    if not all(_per_channel(values, len(weights), 1 - weights.ndim) for values in (scale, bias)):
        return False
    if scale.size == 1 and not 2**-RANGE_SHIFT < abs(scale.item()) < 2**RANGE_SHIFT:
        return False
    scale, bias = scale.ravel(), node.attributes["bias"] * scale.ravel() + bias.ravel()
    scale = scale * node.attributes["scale"]
    peaks = abs(weights).max(axis=tuple(range(1, weights.ndim))) * abs(scale)
    if not (peaks.max() <= FP16_MAX and abs(bias).max() <= FP16_MAX / 2):
        return False  # the bias is a term of the sum, which ends at 32768
    node.attributes |= {"scale": scale, "bias": bias}
    return True
