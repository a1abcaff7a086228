"""Reductions, and the normalisations that are made of them."""

from collections.abc import Callable, Sequence
from functools import partial

from ....network import Builder, Value
from ....network.builder import axis_of
from ....network.composite import layer_norm
from ... import composites
from .registry import listed, operation

__all__: list[str] = []

Reduction = Callable[[Builder, Value, Sequence[int]], Value]


def _plain(function: str) -> Reduction:
    return lambda b, x, axes: b.reduce(function, x, axes)


_REDUCTIONS: dict[str, Reduction] = {
    **{f"reduce_{name}": _plain(name) for name in ("max", "mean", "min", "prod", "sum")},
    "reduce_l1_norm": partial(composites.lp_norm, p=1),
    "reduce_l2_norm": partial(composites.lp_norm, p=2),
    "reduce_log_sum": composites.log_sum,
    "reduce_log_sum_exp": composites.log_sum_exp,
    "reduce_sum_square": lambda b, x, axes: b.reduce("sum", b.mul(x, x), axes),
}


def _axes(x: Value, axes: Sequence[int] | None) -> list[int]:
    return sorted({axis_of(x, axis) for axis in (range(x.rank) if axes is None else listed(axes))})


def _dropped(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _reduce(
    reduction: Reduction,
    b: Builder,
    x: Value,
    *,
    axes: list[int] | None = None,
    keep_dims: bool = False,
) -> Value:
    result = reduction(b, x, _axes(x, axes))
    return result if keep_dims else _dropped(b, result, _axes(x, axes))


def _arg_extreme(
    least: bool,
    b: Builder,
    x: Value,
    *,
    axis: int = -1,
    keep_dims: bool = False,
    output_dtype: str = "int32",
) -> Value:
    indices = b.cast(composites.arg_extreme(b, x, axis, least=least), output_dtype)
    return indices if keep_dims else _dropped(b, indices, [axis_of(x, axis)])


for _name, _reduction in _REDUCTIONS.items():
    operation(_name)(partial(_reduce, _reduction))
operation("reduce_argmax")(partial(_arg_extreme, False))
operation("reduce_argmin")(partial(_arg_extreme, True))


@operation("cumsum")
def _cumsum(
    b: Builder, x: Value, *, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Value:
    return composites.cumulative_sum(b, x, axis, exclusive=exclusive, reverse=reverse)


@operation("softmax")
def _softmax(b: Builder, x: Value, *, axis: int = -1) -> Value:
    return b.softmax(x, axis)


@operation("layer_norm")
def _layer_norm(
    b: Builder,
    x: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    *,
    axes: list[int] | None = None,
    epsilon: float = 1e-5,
) -> Value:
    chosen = _axes(x, axes)
    shape = [size if axis in chosen else 1 for axis, size in enumerate(x.shape)][chosen[0] :]
    gain, bias = (part and b.reshape(part, shape) for part in (gamma, beta))
    return layer_norm(b, x, chosen, epsilon, gain, bias)


@operation("instance_norm")
def _instance_norm(
    b: Builder,
    x: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    *,
    epsilon: float = 1e-5,
) -> Value:
    return composites.group_norm(b, x, x.shape[1], epsilon, gamma, beta)


@operation("batch_norm")
def _batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    *,
    epsilon: float = 1e-5,
) -> Value:
    gain, bias = gamma or b.expand(1.0, mean.shape), beta or b.expand(0.0, mean.shape)
    return composites.batch_norm(b, x, gain, bias, mean, variance, epsilon)


@operation("l2_norm")
def _l2_norm(b: Builder, x: Value, *, epsilon: float = 1e-6) -> Value:
    return composites.lp_normalize(b, x, (-3, -2, -1), epsilon=epsilon)


@operation("local_response_norm")
def _local_response_norm(
    b: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Value:
    return composites.local_response_norm(b, x, size, alpha, beta, k)
