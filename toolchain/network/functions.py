"""The NumPy meaning of each function that `Unary`, `Binary` and `Reduce` can name."""

import math
from collections.abc import Callable

import numpy as np

__all__ = ["BINARY", "COMPARISONS", "PREDICATES", "REDUCTIONS", "UNARY"]

Function = Callable[..., np.ndarray]


# A fit of atanh(erf(x)) / x by powers of x², which gives erf to one part in 2^23.
_ERF = (1.40393666e-7, -5.63492382e-6, 8.74022185e-5, -6.19138792e-4, -1.92521189e-4, 0.102769287)
_ERF_SLOPE = 1.12837926


def _erf(x: np.ndarray) -> np.ndarray:
    square, series = np.minimum(x * x, 16.0), 0.0
    for coefficient in _ERF:
        series = (series + coefficient) * square
    return np.tanh(x * (series + _ERF_SLOPE))


def _fade_out(x: np.ndarray, edge: float) -> np.ndarray:
    """`x` up to a magnitude of `edge`, falling to 0 at twice that."""
    return 2 * np.clip(x, -edge, edge) - np.clip(x, -2 * edge, 2 * edge)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, 0)


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers divide toward zero, as in C."""
    return a / b if np.result_type(a, b).kind == "f" else (a - np.fmod(a, b)) // b


UNARY: dict[str, Function] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "ceil": np.ceil,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "cos": np.cos,
    "cosh": np.cosh,
    "decode": lambda codes, scale, zero_point: (codes - zero_point) * scale,
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "encode": lambda x, scale, zero_point: np.rint(x / scale) + zero_point,
    "erf": _erf,
    "exp": np.exp,
    "fade_in": lambda x, edge: x - _fade_out(x, edge),
    "fade_out": _fade_out,
    "floor": np.floor,
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "is_inf": np.isinf,
    "is_nan": np.isnan,
    "leaky_relu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "log": np.log,
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "neg": np.negative,
    "not": np.logical_not,
    "reciprocal": np.reciprocal,
    "relu": lambda x: np.maximum(x, 0),
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "sign": np.sign,
    "silu": lambda x: x * _sigmoid(x),
    "sin": np.sin,
    "sinh": np.sinh,
    "softplus": _softplus,
    "sqrt": np.sqrt,
    "swish": lambda x: x * _sigmoid(x),  # as "silu", which stands for Apple's table of it
    "tan": np.tan,
    "tanh": np.tanh,
    "trunc": np.trunc,
}

BINARY: dict[str, Function] = {
    "add": np.add,
    "and": np.logical_and,
    "div": _divide,
    "equal": np.equal,
    "fmod": np.fmod,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "max": np.maximum,
    "min": np.minimum,
    "mod": np.mod,
    "mul": np.multiply,
    "not_equal": np.not_equal,
    "or": np.logical_or,
    "pow": np.power,
    "sub": np.subtract,
    "xor": np.logical_xor,
}

COMPARISONS = frozenset({"equal", "not_equal", "greater", "greater_equal", "less", "less_equal"})
PREDICATES = COMPARISONS | {"and", "or", "xor", "not", "is_inf", "is_nan"}  # these give booleans

REDUCTIONS: dict[str, Function] = {
    "max": np.max,
    "mean": np.mean,
    "min": np.min,
    "prod": np.prod,
    "sum": np.sum,
}
