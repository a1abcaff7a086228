"""Operators that work element by element."""

import math
from typing import Any

import numpy as np

from ....hdl.registers import PlanarOpMode
from ...network import FP16_LEAST_NORMAL, FP16_MAX, MASK
from ...network.folding import distinct
from ..fused import Activate, Affine, Combine, Magnitude
from ..moves import Moves, Tensor
from ..scaling import Line, power_of_two
from ..views import View
from .registry import lower_operator

__all__: list[str] = []

_HIGHEST_POWER = 15  # of two, that FP16 holds
_OPERATIONS = {
    "add": PlanarOpMode.ADD,
    "sub": PlanarOpMode.ADD,
    "mul": PlanarOpMode.MULTIPLY,
    "max": PlanarOpMode.MAX,
    "min": PlanarOpMode.MIN,
}


def _normalized(factors: np.ndarray) -> tuple[np.ndarray, float]:
    """Factors moved into FP16's range, and the power of two that is taken out of them."""
    held = distinct(factors).astype(np.float32)
    sizes = abs(held[np.isfinite(held) & (held > MASK) & (held != 0)])
    peak = float(sizes.max(initial=0))
    exponent = math.frexp(peak)[1]
    power = power_of_two(min(exponent, 0))
    if peak > FP16_MAX or (sizes < FP16_LEAST_NORMAL * power).any():
        power = power_of_two(exponent - _HIGHEST_POWER)
    with np.errstate(over="ignore"):
        return np.broadcast_to(held / power, factors.shape), power


@lower_operator.register
def _activate(operator: Activate, s: Moves, x: Tensor) -> View:
    return s.activate(x, operator.activation)


@lower_operator.register
def _magnitude(_: Magnitude, s: Moves, x: Tensor) -> View:
    return s.planar(x, absolute=True)


@lower_operator.register
def _affine(operator: Affine, s: Moves, x: Tensor, scale: np.ndarray, bias: np.ndarray) -> View:
    last: dict[str, Any] = {"relu": operator.relu}
    if bias.size == 1:
        last["bias"] = float(s.in_fp16(bias).item())
    first = last if bias.size == 1 else {}
    if scale.size > 1:
        factors, power = _normalized(scale)
        x = s.multiply(x, factors, pre_scale=power, **first)
    elif (line := Line.of(scale.item(), bias.item() if first else 0)).pre_scale != 1 or first:
        rest = [np.array(line.offset)] if line.offset else []
        factor = float(s.in_fp16(line.scale))
        x = s.planar(x, *rest, pre_scale=line.pre_scale, scale=factor, **first)
    else:
        return s.planar(x, bias, pre_scale=line.scale, **last)
    return x if bias.size == 1 else s.planar(x, bias, **last)


@lower_operator.register
def _combine(operator: Combine, s: Moves, x: Tensor, y: Tensor) -> View:
    function, settings = operator.function, {"relu": operator.relu}
    x, y = (y, x) if function == "mul" and isinstance(x, np.ndarray) else (x, y)
    if function == "mul" and isinstance(y, np.ndarray):
        factors, power = _normalized(y)
        return s.multiply(x, factors, pre_scale=power, **settings)
    operation = _OPERATIONS[function]
    return s.planar(x, y, operation=operation, negate_second=function == "sub", **settings)
