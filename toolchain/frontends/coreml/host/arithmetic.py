"""Functions of elements, products and reductions."""

from functools import partial
from typing import Any

from ....network import Value
from ....network.operators import require
from .graph import Graph, on_host

__all__: list[str] = []

_SAME_NAME = (
    "abs acos asin atan atanh ceil cos cosh erf exp floor identity relu round sigmoid sign sin "
    "sinh softplus softsign sqrt tan tanh add sub mul pow equal greater less"
)
_OPERATORS = {name: name.title() for name in _SAME_NAME.split()}
_OPERATORS |= {f"logical_{name}": name.title() for name in ("and", "not", "or", "xor")}
_OPERATORS |= {"greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual"}
_OPERATORS |= {"maximum": "Max", "minimum": "Min"}
_REDUCTIONS = {name: name.title() for name in ("max", "mean", "min", "prod", "sum")}
_REDUCTIONS |= {"l1_norm": "L1", "l2_norm": "L2", "sum_square": "SumSquare"}
_REDUCTIONS |= {"log_sum": "LogSum", "log_sum_exp": "LogSumExp"}
_GELUS = {"EXACT": "none", "TANH_APPROXIMATION": "tanh"}


def _elementwise(operator: str, g: Graph, x: Value, y: Value | None = None) -> Value:
    return g.node(operator, *filter(None, (x, y)))


def _reduce(
    operator: str, g: Graph, x: Value, axes: Value | None = None, *, keep_dims: bool = False
) -> Value:
    return g.node(operator, x, axes and g.tensor(axes.data.ravel()), keepdims=int(keep_dims))


def _extreme(
    operator: str,
    g: Graph,
    x: Value,
    *,
    axis: int = -1,
    keep_dims: bool = False,
    output_dtype: str = "int32",
) -> Value:
    return g.node(operator, x, axis=axis, keepdims=int(keep_dims))


for _name, _operator in _OPERATORS.items():
    on_host(_name)(partial(_elementwise, _operator))
for _name, _operator in _REDUCTIONS.items():
    on_host(f"reduce_{_name}")(partial(_reduce, f"Reduce{_operator}"))
on_host("reduce_argmax")(partial(_extreme, "ArgMax"))
on_host("reduce_argmin")(partial(_extreme, "ArgMin"))


def _floats(g: Graph, x: Value, y: Value) -> list[Value]:
    """FP64 holds each of Core ML's integers."""
    return [g.cast(each, "float32" if x.dtype.kind == "f" else "float64") for each in (x, y)]


def _floor_div(g: Graph, x: Value, y: Value) -> Value:
    return g.cast(g.Floor(g.Div(*_floats(g, x, y))), x.dtype)


_FORMULAS = {
    "real_div": lambda g, x, y: g.cast(g.Div(*_floats(g, x, y)), x.dtype),
    "floor_div": _floor_div,
    "mod": lambda g, x, y: g.Sub(x, g.Mul(_floor_div(g, x, y), y)),
    "not_equal": lambda g, x, y: g.Not(g.Equal(x, y)),
    "square": lambda g, x: g.Mul(x, x),
    "exp2": lambda g, x: g.Pow(2.0, x),
    "log": lambda g, x, epsilon=1e-45: g.Log(g.Add(x, epsilon)),
    "inverse": lambda g, x, epsilon=1e-4: g.Reciprocal(g.Add(x, epsilon)),
    "rsqrt": lambda g, x, epsilon=1e-12: g.Reciprocal(g.Sqrt(g.Add(x, epsilon))),
    "clip": lambda g, x, alpha, beta: g.Min(g.Max(x, alpha), beta),
    "threshold": lambda g, x, alpha: g.Max(x, alpha),
    "relu6": lambda g, x: g.Clip(x, 0.0, 6.0),
    "silu": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "gelu": lambda g, x, *, mode="EXACT": g.Gelu(x, approximate=_GELUS[mode]),
    "elu": lambda g, x, *, alpha=1.0: g.Elu(x, alpha=alpha),
    "leaky_relu": lambda g, x, *, alpha=0.01: g.LeakyRelu(x, alpha=alpha),
    "sigmoid_hard": lambda g, x, *, alpha=0.2, beta=0.5: g.HardSigmoid(x, alpha=alpha, beta=beta),
    "softmax": lambda g, x, *, axis=-1: g.Softmax(x, axis=axis),
}
for _name, _formula in _FORMULAS.items():
    on_host(_name)(_formula)  # type: ignore[type-var]


@on_host("cast")
def _cast(g: Graph, x: Value, *, dtype: str) -> Value:
    if dtype.startswith("fp"):
        return g.cast(x, "float32")
    return g.cast(x, dtype) if dtype == "bool" else g.cast(g.cast(x, dtype), "int64")


@on_host("select")
def _select(g: Graph, cond: Value, a: Value, b: Value) -> Value:
    if a.dtype.kind == "b":  # which onnxruntime's Where lacks
        return g.Or(g.And(cond, a), g.And(g.Not(cond), b))
    return g.Where(cond, a, b)


@on_host("cumsum")
def _cumsum(
    g: Graph, x: Value, *, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Value:
    return g.CumSum(x, axis, exclusive=int(exclusive), reverse=int(reverse))


@on_host("matmul")
def _matmul(
    g: Graph, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False
) -> Value:
    def swapped(side: Value, swap: bool) -> Value:
        order = [*range(side.rank - 2), side.rank - 1, side.rank - 2]
        return g.Transpose(side, perm=order) if swap and side.rank > 1 else side

    return g.MatMul(swapped(x, transpose_x), swapped(y, transpose_y))


@on_host("linear")
def _linear(g: Graph, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = _matmul(g, x, weight, transpose_y=True)
    return g.Add(product, bias) if bias else product


@on_host("layer_norm")
def _layer_norm(
    g: Graph,
    x: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    *,
    axes: list[int],
    epsilon: float = 1e-5,
) -> Value:
    first = x.rank - len(axes)
    require(min(axis % x.rank for axis in axes) == first, "on the host, its axes must be the last")
    gain = gamma or g.Expand(1.0, g.Shape(x, start=first))
    return g.LayerNormalization(x, gain, beta, axis=first, epsilon=epsilon)


@on_host("conv")
def _conv(
    g: Graph,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    pad_type: str = "valid",
    pad: list[int] | None = None,
    groups: int = 1,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
) -> Value:
    padding: dict[str, Any] = {
        "valid": {},
        "custom": {"pads": pad and pad[::2] + pad[1::2]},
        "same": {"auto_pad": "SAME_UPPER"},
        "same_lower": {"auto_pad": "SAME_LOWER"},
    }
    window = {"strides": strides or None, "dilations": dilations or None}
    return g.Conv(x, weight, bias, group=groups, **window, **padding[pad_type.lower()])
