"""Says the short way what exporters spell in several ways."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from ...network import Builder, Network, Node, Value, composite, rewrite
from ...network import operators as op
from ...network.windows import Pool
from .algebra import Algebra, match, parse

__all__ = ["RULES", "respell", "unexpanded"]

RULES = [
    ("add(x, 0)", "x"),
    ("sub(x, 0)", "x"),
    ("mul(x, 1)", "x"),
    ("div(x, 1)", "x"),
    ("sub(0, x)", "mul(x, -1)"),
    ("neg(x)", "mul(x, -1)"),
    ("pow(x, 1)", "x"),
    ("pow(x, 2)", "mul(x, x)"),
    ("pow(x, 0.5)", "sqrt(x)"),
    ("pow(x, -0.5)", "rsqrt(x)"),
    ("pow(x, -1)", "reciprocal(x)"),
    ("mul(abs(x), abs(x))", "mul(x, x)"),
    ("div(1, x)", "reciprocal(x)"),
    ("reciprocal(sqrt(x))", "rsqrt(x)"),
    ("div(x, sqrt(y))", "mul(x, rsqrt(y))"),
    ("div(x, reciprocal(y))", "mul(x, y)"),
    ("div(x, clip(reciprocal(rsqrt(y)), a, inf))", "mul(x, clip(rsqrt(y), 0, div(1, max(a, 0))))"),
    ("max(x, a)", "clip(x, a, inf)"),
    ("min(x, a)", "clip(x, -inf, a)"),
    ("clip(x, -inf, inf)", "x"),
    ("clip(x, 0, inf)", "relu(x)"),
    ("relu(relu(x))", "relu(x)"),
    ("clip(relu(x), a, b)", "clip(x, max(a, 0), b)"),
    ("relu(clip(x, a, b))", "clip(x, max(a, 0), max(b, 0))"),
    ("clip(clip(x, a, b), c, d)", "clip(x, max(a, c), min(max(b, c), d))"),
    ("leaky_relu(x, 0)", "relu(x)"),
    ("select(greater(x, 0), x, mul(x, a))", "leaky_relu(x, a)"),
    ("select(less(x, 0), mul(x, a), x)", "leaky_relu(x, a)"),
    ("decode(encode(x, a, b), a, b)", "x"),
]

_ALGEBRA = Algebra(RULES)
_NORM = parse("mul(x, rsqrt(add(y, epsilon)))")
_DIFFERENCE = parse("sub(x, y)")
_SCALED = parse("mul(x, a)")
_LEAST_SCORE_SCALE = 2.0**-5
_KEEP_VALUES = (op.Reshape, op.Transpose, op.Slice, op.Expand)


def respell(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        x = operands[0] if operands else node.output
        match node.operator:
            case op.Reshape(shape):
                return _as_codes(b, node.operator, operands) or b.reshape(x, shape)
            case op.Transpose(axes) if x.node and isinstance(x.node.operator, op.Transpose):
                return b.transpose(x.node.inputs[0], [x.node.operator.axes[a] for a in axes])
            case op.Quantize() as grid if _lies_on(x, grid):
                return x
            case Pool(function, sweeps) if _is_global(node.operator, x):
                return b.reduce(function, x, range(2, 2 + len(sweeps)))
            case op.MatMul():
                return _scaled_once(b, *operands)
            case op.Unary() | op.Binary() | op.Select():
                cores = [*map(unexpanded, operands)]
                if op.broadcast(*(core.shape for core in cores)) == node.output.shape:
                    operands = cores
                spelt = replace(node, inputs=tuple(operands))
                result = _ALGEBRA.apply(b, spelt) or b.apply(node.operator, *operands)
                return _unflattened_norm(b, result) or result
        return _as_codes(b, node.operator, operands)

    return rewrite(network, rule)


def unexpanded(x: Value) -> Value:
    """`x` without its repeats, if an `Expand` has made it."""
    return x.node.inputs[0] if x.node and isinstance(x.node.operator, op.Expand) else x


def _scaled_once(b: Builder, queries: Value, keys: Value) -> Value | None:
    """PyTorch scales each side of an attention by the root of its factor. One side will do."""
    for left, right in product(match(_SCALED, queries, {}), match(_SCALED, keys, {})):
        match left["x"], right["x"], left["a"], right["a"]:
            case Value(is_summed=True) as q, Value(is_summed=True) as k, float(root), other:
                fit = (q.shape, k.shape) == (queries.shape, keys.shape)
                if fit and root == other and _LEAST_SCORE_SCALE <= root * root <= 1:
                    return b.matmul(b.mul(q, root * root), k)
    return None


def _is_global(pool: Pool, x: Value) -> bool:
    return x.dtype == op.FLOAT and all(
        sweep.taps == sweep.reach == size and not sweep.before and sweep.outputs(size) == 1
        for sweep, size in zip(pool.sweeps, x.shape[2:], strict=True)
    )


def _keeps_values(operator: op.Operator) -> bool:
    return isinstance(operator, _KEEP_VALUES) or getattr(operator, "function", "") == "max"


def _lies_on(x: Value, grid: op.Quantize) -> bool:
    """Whether `x` was rounded to `grid` before, and has since only been moved or picked from."""
    while x.node and len(x.node.inputs) == 1 and _keeps_values(x.node.operator):
        x = x.node.inputs[0]
    return x.node is not None and x.node.operator == grid


def _as_codes(b: Builder, operator: op.Operator, operands: list[Value]) -> Value | None:
    """Moves the numbers in place of their codes, so that a later `decode` finds its `encode`."""
    if not (isinstance(operator, op.Concat) or (len(operands) == 1 and _keeps_values(operator))):
        return None
    makers = [value.node for value in operands if value.node]
    if len(makers) < len(operands) or len({maker.operator for maker in makers}) > 1:
        return None
    if getattr(encode := makers[0].operator, "function", "") != "encode":
        return None
    return b.apply(encode, b.apply(operator, *(maker.inputs[0] for maker in makers)))


def _reduced(value: Value | float, function: str) -> tuple[Value, tuple[int, ...]] | None:
    match value:
        case Value(node=Node(op.Reduce(name, axes), [x])) if name == function:
            return x, axes
    return None


def _unflattened_norm(b: Builder, y: Value) -> Value | None:
    """A norm over the last axis of a reshaped tensor, on the axes that the tensor had before.

    PyTorch flattens each group of a group norm, and no task holds so long a row.
    """
    for norm in match(_NORM, y, {}):
        centred, epsilon, variance = norm["x"], norm["epsilon"], _reduced(norm["y"], "mean")
        if not (variance and (square := variance[0].node) and isinstance(epsilon, float)):
            continue
        if (square.operator, square.inputs) != (op.Binary("mul"), (centred, centred)):
            continue
        for parts in match(_DIFFERENCE, centred, {}):
            match parts["x"]:
                case Value(node=Node(op.Reshape(flat), [image])) as x:
                    last = (x.rank - 1,)
                    if _reduced(parts["y"], "mean") == (x, last) and variance[1] == last:
                        return _grouped_norm(b, image, flat, epsilon)
    return None


def _grouped_norm(b: Builder, image: Value, flat: op.Shape, epsilon: float) -> Value | None:
    row, shape = flat[-1], image.shape
    axis = max(a for a in range(image.rank) if math.prod(shape[a:]) >= row)
    share, left = divmod(row, math.prod(shape[axis + 1 :]))
    if left or shape[axis] % share or axis == image.rank - 1:
        return None
    split = [shape[axis] // share, share] if share < shape[axis] else [share]
    grouped = b.reshape(image, (*shape[:axis], *split, *shape[axis + 1 :]))
    axes = range(axis + len(split) - 1, grouped.rank)
    return b.reshape(composite.layer_norm(b, grouped, axes, epsilon), flat)
