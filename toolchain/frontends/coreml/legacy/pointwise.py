"""Activations, arithmetic and reductions."""

from functools import partial, reduce
from typing import Any

from ....network import Value
from ....network.operators import require
from .registry import Mil, choice, layer
from .weights import weights_of

__all__: list[str] = []

_ACTIVATIONS = {
    "ReLU": "relu",
    "leakyReLU": "leaky_relu",
    "thresholdedReLU": "thresholded_relu",
    "PReLU": "prelu",
    "scaledTanh": "scaled_tanh",
    "sigmoidHard": "sigmoid_hard",
    "ELU": "elu",
    "parametricSoftplus": "softplus_parametric",
}  # the others have the same name in MIL
_FUNCTIONS = "acos acosh asin asinh atan atanh cos cosh erf exp2 sign sin sinh tan tanh"
_ARITHMETIC = {
    **dict.fromkeys(("add", "addBroadcastable"), "add"),
    **dict.fromkeys(("multiply", "multiplyBroadcastable"), "mul"),
    **dict.fromkeys(("max", "maxBroadcastable"), "maximum"),
    **dict.fromkeys(("min", "minBroadcastable"), "minimum"),
    "subtractBroadcastable": "sub",
    "floorDivBroadcastable": "floor_div",
    "modBroadcastable": "mod",
    "equal": "equal",
    "notEqual": "not_equal",
    "lessThan": "less",
    "lessEqual": "less_equal",
    "greaterThan": "greater",
    "greaterEqual": "greater_equal",
}
_REDUCTIONS = {
    "reduceL1": "reduce_l1_norm",
    "reduceL2": "reduce_l2_norm",
    "reduceLogSum": "reduce_log_sum",
    "reduceLogSumExp": "reduce_log_sum_exp",
    "reduceSumSquare": "reduce_sum_square",
    **{f"reduce{name}": f"reduce_{name.lower()}" for name in ("Max", "Mean", "Min", "Prod", "Sum")},
}
_MODES = {kind.removeprefix("reduce").upper(): name for kind, name in _REDUCTIONS.items()}
_MODES["AVG"] = "reduce_mean"


@layer("activation", any_type=True, any_shape=True)
def _activation(mil: Mil, p: Any, x: Value) -> Value:
    kind = p.WhichOneof("NonlinearityType")
    fields = getattr(p, kind)
    if kind == "linear":
        return mil.affine(x, fields.alpha, fields.beta)
    settings = {name: getattr(fields, name) for name in ("alpha", "beta") if hasattr(fields, name)}
    operation, x = _ACTIVATIONS.get(kind, kind), mil.floats(x)
    if kind not in ("PReLU", "parametricSoftplus"):
        return mil(operation, x=x, **settings)
    lists = {
        name: mil.b.expand(weights_of(mil, w).data, [x.shape[-3]]) for name, w in settings.items()
    }
    return mil.by_image(operation, x, **lists)


@layer("unary", any_shape=True)
def _unary(mil: Mil, p: Any, x: Value) -> Value:
    x = mil.affine(x, p.scale or 1, p.shift)
    match operation := choice(p, "type").lower():
        case "power":
            return mil.pow(x=x, y=p.alpha)
        case "threshold":
            return mil.threshold(x=x, alpha=p.alpha)
        case "inverse" | "rsqrt":
            return mil(operation, x=x, epsilon=p.epsilon or 1e-6)
        case "log":
            return mil.log(x=x, epsilon=p.epsilon)
    return mil(operation, x=x)


def _function(operation: str, mil: Mil, p: Any, x: Value) -> Value:
    return mil(operation, x=x)


def _rounded(operation: str, mil: Mil, p: Any, x: Value) -> Value:
    return mil(operation, x=x) if x.dtype.kind == "f" else x


def _arithmetic(operation: str, mil: Mil, p: Any, *inputs: Value) -> Value:
    """A lone input meets the layer's own number."""
    operands = mil.alike(*inputs, *([p.alpha] if len(inputs) == 1 else []))
    return reduce(lambda x, y: mil(operation, x=x, y=y), operands)


def _paired(operation: str, mil: Mil, p: Any, x: Value, y: Value) -> Value:
    return mil(operation, x=x, y=y)


def _logical(operation: str, mil: Mil, p: Any, *inputs: Value) -> Value:
    truths = (mil.cast(x=x, dtype="bool") for x in inputs)
    return mil(operation, **dict(zip("xy", truths, strict=False)))


def _reduction(operation: str, mil: Mil, p: Any, x: Value) -> Value:
    return mil(operation, x=x, axes=None if p.reduceAll else p.axes, keep_dims=p.keepDims)


def _extreme(operation: str, mil: Mil, p: Any, x: Value) -> Value:
    return mil(operation, x=x, axis=p.axis, keep_dims=not p.removeDim)


for _name in _FUNCTIONS.split():
    layer(_name, any_shape=True)(partial(_function, _name))
for _name in ("ceil", "floor", "round"):
    layer(_name, any_type=True, any_shape=True)(partial(_rounded, _name))
for _kind, _name in _ARITHMETIC.items():
    layer(_kind, any_type=True, any_shape=True)(partial(_arithmetic, _name))
for _name in ("And", "Not", "Or", "Xor"):
    layer(f"logical{_name}", any_type=True, any_shape=True)(
        partial(_logical, f"logical_{_name.lower()}")
    )
for _kind, _name in _REDUCTIONS.items():
    layer(_kind, any_shape=True)(partial(_reduction, _name))
layer("divideBroadcastable", any_shape=True)(partial(_paired, "real_div"))
layer("powBroadcastable", any_shape=True)(partial(_paired, "pow"))
layer("argMax", any_shape=True)(partial(_extreme, "reduce_argmax"))
layer("argMin", any_shape=True)(partial(_extreme, "reduce_argmin"))


@layer("average")
def _average(mil: Mil, p: Any, *inputs: Value) -> Value:
    """Each is divided first, so that the sum cannot overflow."""
    shares = (mil.affine(x, 1 / len(inputs), 0) for x in inputs)
    return reduce(lambda x, y: mil.add(x=x, y=y), shares)


def _planes(mil: Mil, stored: Any, shape: Any) -> Any:
    """One number, one for each channel, or whole planes."""
    return weights_of(mil, stored, [*shape, 1, 1][:3]).data


@layer("bias")
def _bias(mil: Mil, p: Any, x: Value) -> Value:
    return mil.add(x=x, y=_planes(mil, p.bias, p.shape))


@layer("scale")
def _scale(mil: Mil, p: Any, x: Value) -> Value:
    y = mil.mul(x=x, y=_planes(mil, p.scale, p.shapeScale))
    return mil.add(x=y, y=_planes(mil, p.bias, p.shapeBias)) if p.hasBias else y


@layer("clip", any_shape=True)
def _clip(mil: Mil, p: Any, x: Value) -> Value:
    return mil.clip(x=x, alpha=p.minVal, beta=p.maxVal)


@layer("clampedReLU")
def _clamped_relu(mil: Mil, p: Any, x: Value) -> Value:
    return mil.clamped_relu(x=x, alpha=p.alpha, beta=p.beta)


@layer("gelu", any_shape=True)
def _gelu(mil: Mil, p: Any, x: Value) -> Value:
    return mil.gelu(x=x, mode=choice(p, "mode"))


@layer("whereBroadcastable", any_type=True)
def _where(mil: Mil, p: Any, condition: Value, x: Value, y: Value) -> Value:
    if x is y:  # as in a cast of integers to integers
        return mil.b.expand(x, condition.shape)
    x, y = mil.alike(x, y)
    return mil.select(cond=mil.cast(x=condition, dtype="bool"), a=x, b=y)


@layer("softmax", "softmaxND", any_shape=True)
def _softmax(mil: Mil, p: Any, x: Value) -> Value:
    return mil.softmax(x=x, axis=getattr(p, "axis", -3))


@layer("reduce")
def _reduce(mil: Mil, p: Any, x: Value) -> Value:
    axes, mode = ["CHW".index(letter) - 3 for letter in choice(p, "axis")], choice(p, "mode")
    if mode == "ARGMAX":
        require(len(axes) == 1, "it needs one axis")
        return mil.reduce_argmax(x=x, axis=axes[0], keep_dims=True)
    if mode == "LOGSUM":  # unlike the later layer of that name, a sum of logarithms
        x, mode = mil.log(x=x, epsilon=p.epsilon or 1e-6), "SUM"
    return mil(_MODES[mode], x=x, axes=axes, keep_dims=True)


@layer("cumSum", any_type=True)
def _cumulative_sum(mil: Mil, p: Any, x: Value, axis: Value | None = None) -> Value:
    along = mil.shaped(mil.integers(axis), ()) if axis else p.axis
    return mil.cumsum(x=mil.alike(x)[0], axis=along, exclusive=p.excludeFinalSum, reverse=p.reverse)
