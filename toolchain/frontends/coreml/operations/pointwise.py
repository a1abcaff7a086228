"""Operations on single elements, or on pairs."""

import math
from functools import partial

import numpy as np

from ....network import FP16_LEAST, Builder, Value
from ....network.operators import Binary, Select, Unary, require
from ... import composites
from .registry import known, operation
from .weights import along, shift_and_scale

__all__: list[str] = []

_UNARY = {
    name: name
    for name in (
        *(
            "abs",
            "acos",
            "acosh",
            "asin",
            "asinh",
            "atan",
            "atanh",
            "ceil",
            "cos",
            "cosh",
            "erf",
            "exp",
            "floor",
        ),
        *("relu", "round", "sigmoid", "sign", "silu", "sin", "sinh", "softplus", "sqrt", "tan"),
        "tanh",
    )
} | {"logical_not": "not"}
_BINARY = {
    name: name
    for name in (
        *("add", "sub", "mod", "pow", "equal", "not_equal"),
        *("greater", "greater_equal", "less", "less_equal"),
    )
} | {"maximum": "max", "minimum": "min"}
_BINARY |= {f"logical_{name}": name for name in ("and", "or", "xor")}
_GUARDED = {"inverse": ("reciprocal", 1e-4), "log": ("log", 1e-45), "rsqrt": ("rsqrt", 1e-12)}


def _unary(function: str, b: Builder, x: Value) -> Value:
    return b.unary(function, x)


def _binary(function: str, b: Builder, x: Value, y: Value) -> Value:
    return b.binary(function, x, y)


def _guarded(function: str, b: Builder, x: Value, *, epsilon: float) -> Value:
    """The function of `x + epsilon`.

    Converters round an epsilon of nearly 0 up to FP16's least. Only to a logarithm does that
    matter enough to be worth a task: it makes -16.6 of minus infinity.
    """
    matters = epsilon >= FP16_LEAST if function == "log" else epsilon > FP16_LEAST
    return b.unary(function, b.add(x, epsilon) if matters else x)


for _name, _function in _UNARY.items():
    operation(_name)(partial(_unary, _function))
for _name, _function in _BINARY.items():
    operation(_name)(partial(_binary, _function))
for _name, (_function, _epsilon) in _GUARDED.items():
    operation(_name)(partial(_guarded, _function, epsilon=_epsilon))


@operation("identity")
def _identity(b: Builder, x: Value) -> Value:
    return x


@operation("cast")
def _cast(b: Builder, x: Value, *, dtype: str) -> Value:
    return b.cast(x, dtype.replace("fp", "float"))


@operation("select")
def _select(builder: Builder, /, cond: Value, a: Value, b: Value) -> Value:
    return builder.select(cond, a, b)


@operation("mul")
def _mul(b: Builder, x: Value, y: Value) -> Value:
    source = _hard_swish_source(x, y) or _hard_swish_source(y, x)
    return b.unary("hard_swish", source) if source else b.mul(x, y)


def _hard_swish_source(cut: Value, gate: Value) -> Value | None:
    """PyTorch's hard swish comes as `thresholded_relu(x, -3) * sigmoid_hard(x, 1/6, 1/2)`."""
    if not (cut.node and gate.node and isinstance(cut.node.operator, Select)):
        return None
    (test, x, _), function = cut.node.inputs, gate.node.operator
    if not (isinstance(function, Unary) and function.function == "hard_sigmoid" and test.node):
        return None
    if test.node.operator != Binary("greater_equal") or not test.node.inputs[1].is_constant:
        return None
    same = gate.node.inputs[0] is x is test.node.inputs[0]
    shut = (test.node.inputs[1].data <= -3).all() and cut.shape == x.shape
    return x if same and shut and np.allclose(function.parameters, (1 / 6, 0.5), 1e-3) else None


@operation("real_div")
def _real_div(b: Builder, x: Value, y: Value) -> Value:
    quotient = b.div(b.cast(x, "float32"), b.cast(y, "float32"))
    return b.cast(quotient, x.dtype)


@operation("floor_div")
def _floor_div(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return b.unary("floor", b.div(x, y))
    return b.div(b.sub(x, b.binary("mod", x, y)), y)


@operation("square")
def _square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


@operation("exp2")
def _exp2(b: Builder, x: Value) -> Value:
    return b.unary("exp", b.mul(x, math.log(2)))


@operation("clip")
def _clip(b: Builder, x: Value, alpha: Value, beta: Value) -> Value:
    return composites.clip(b, x, alpha, beta)


@operation("threshold")
def _threshold(b: Builder, x: Value, alpha: Value) -> Value:
    return composites.clip(b, x, alpha, None)


@operation("relu6")
def _relu6(b: Builder, x: Value) -> Value:
    return b.unary("clip", x, 0, 6)


@operation("leaky_relu")
def _leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.unary("leaky_relu", x, alpha)


@operation("clamped_relu")
def _clamped_relu(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return composites.clip(b, b.unary("leaky_relu", x, alpha), None, beta)


@operation("thresholded_relu")
def _thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.select(b.binary("greater_equal", x, alpha), x, 0.0)


@operation("prelu")
def _prelu(b: Builder, x: Value, alpha: Value) -> Value:
    return composites.prelu(b, x, b.per_channel(alpha, x))


@operation("elu")
def _elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.unary("elu", x, alpha)


@operation("gelu")
def _gelu(b: Builder, x: Value, *, mode: str = "EXACT") -> Value:
    if mode == "SIGMOID_APPROXIMATION":
        return b.mul(x, b.unary("sigmoid", b.mul(x, 1.702)))
    require(mode in ("EXACT", "TANH_APPROXIMATION"), f"there is no mode {mode!r}")
    return b.unary("gelu" if mode == "EXACT" else "gelu_tanh", x)


@operation("sigmoid_hard")
def _sigmoid_hard(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.unary("hard_sigmoid", x, alpha, beta)


@operation("linear_activation")
def _linear_activation(b: Builder, x: Value, *, alpha: float, beta: float = 0.0) -> Value:
    return b.add(b.mul(x, alpha), beta)


@operation("scaled_tanh")
def _scaled_tanh(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return b.mul(b.unary("tanh", b.mul(x, beta)), alpha)


@operation("softplus_parametric")
def _softplus_parametric(b: Builder, x: Value, alpha: Value, beta: Value) -> Value:
    """Its straight part goes around `beta * x`, which may overflow where the result does not."""
    alpha, beta = b.per_channel(alpha, x), b.per_channel(beta, x)
    rising, size = b.unary("relu", b.mul(x, b.unary("sign", beta))), b.unary("abs", beta)
    excess = b.unary("softplus", b.mul(b.unary("abs", x), b.unary("neg", size)))
    return b.add(b.mul(rising, b.mul(alpha, size)), b.mul(excess, alpha))


@operation("softsign")
def _softsign(b: Builder, x: Value) -> Value:
    return b.div(x, b.add(b.unary("abs", x), 1.0))


def _grid(
    x: Value, scale: Value, zero_point: Value | None, axis: int, dtype: str
) -> composites.Grid:
    factors = along(scale, axis, x.rank).astype(np.float32)
    offsets = along(zero_point, axis, x.rank) if zero_point else np.zeros(())
    return composites.Grid(
        factors, offsets.astype(np.float32), np.iinfo(dtype).min, np.iinfo(dtype).max
    )


@operation("quantize")
def _quantize(
    b: Builder,
    input: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    output_dtype: str,
    axis: int = 0,
) -> Value:
    """The codes of an activation are whole numbers in FP16."""
    grid = _grid(input, scale, zero_point, axis, output_dtype)
    _, codes = grid.quantize(b, input)
    return b.cast(codes, output_dtype) if codes.is_constant else codes


@operation("dequantize")
def _dequantize(
    b: Builder, input: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 0
) -> Value:
    if input.is_constant:
        offsets = along(zero_point, axis, input.rank) if zero_point else None
        return b.constant(shift_and_scale(known(input), along(scale, axis, input.rank), offsets))
    return _grid(input, scale, zero_point, axis, "int8").decode(b, input)
