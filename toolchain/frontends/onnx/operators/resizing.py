"""Resize, and the Upsample that came before it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....network import Unsupported, Value
from ....network.builder import axis_of
from ....network.operators import require
from ... import composites
from ..call import Call, converts
from ..tensors import is_float

__all__: list[str] = []

_MAX_OUTPUTS = 1 << 20
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _positions(
    mode: str, size: int, outputs: int, scale: float, span: Sequence[float]
) -> np.ndarray:
    """Where each output lies on the input. In FP32, so that ties fall as in onnxruntime."""
    require(0 < outputs <= _MAX_OUTPUTS, f"an axis of {outputs} lies outside 1 to 2^20")
    x, (start, end) = np.arange(outputs, dtype=np.float32), span
    match mode:
        case "pytorch_half_pixel" | "align_corners" if outputs == 1:
            return x
        case "half_pixel" | "pytorch_half_pixel":
            return (x + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return (x + 0.5) / scale - 0.5 + (size - outputs / scale) / 2
        case "tf_half_pixel_for_nn":
            return (x + 0.5) / scale
        case "asymmetric":
            return x / scale
        case "align_corners":
            return x * (size - 1) / (outputs - 1)
        case "tf_crop_and_resize" if outputs == 1:
            return x + (start + end) / 2 * (size - 1)
        case "tf_crop_and_resize":
            return start * (size - 1) + x * (end - start) * (size - 1) / (outputs - 1)
    raise Unsupported(f"there is no coordinate transformation {mode!r}")


def _targets(
    given: Sequence[int], scales: list[float], sizes: list[int], policy: str
) -> tuple[list[int], list[float]]:
    """The size and the scale of each axis, where the node gives either."""
    require(len(sizes or scales) == len(given), f"it needs {len(given)} scales or sizes")
    if not sizes:
        return np.multiply(scales, given, dtype=np.float32).astype(int).tolist(), scales
    scales = [new / old for new, old in zip(sizes, given, strict=True)]
    if policy == "stretch":
        return sizes, scales
    scale = {"not_larger": min, "not_smaller": max}[policy](scales)
    return [int(scale * size + 0.5) for size in given], [scale] * len(given)


@converts("Resize Upsample")
def _resize(
    call: Call,
    x: Value,
    roi: Value | None = None,
    scales: Any = None,
    sizes: Value | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    axes: Sequence[int] = (),
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Value:
    b, transformation, old = call.b, coordinate_transformation_mode, call.opset < 11
    if old:
        scales, transformation = roi or scales, "asymmetric"
    require(mode == "nearest" or is_float(call.dtypes[0] or x.dtype), "it interpolates integers")
    axes = [axis_of(x, axis) for axis in axes or range(x.rank)]
    given, cropping = [x.shape[axis] for axis in axes], transformation == "tf_crop_and_resize"
    spans = np.reshape(call.numbers(roi) if cropping else [0] * 2 * len(axes), (2, -1)).T.tolist()
    targets = _targets(given, call.numbers(scales), call.numbers(sizes), keep_aspect_ratio_policy)
    taps, inside = {}, b.constant(True)
    for axis, size, span, outputs, scale in zip(axes, given, spans, *targets, strict=True):
        if scale == 1 and outputs == size and not cropping:
            continue
        at = _positions(transformation, size, outputs, scale, span)
        stretch = max(1 / scale, 1) if antialias else 1
        options: dict[str, Any] = {"stretch": stretch, "inside_only": bool(exclude_outside)}
        if mode == "nearest":
            rounding = ("ceil" if scale < 1 else "floor") if old else nearest_mode
            taps[axis] = composites.nearest_taps(_ROUNDINGS[rounding](at), size)
        elif mode == "cubic":
            taps[axis] = composites.cubic_taps(at, size, cubic_coeff_a, **options)
        else:
            require(mode in ("linear", "bilinear"), f"there is no mode {mode!r}")
            taps[axis] = composites.linear_taps(at, size, **options)
        if cropping and not (within := (at >= 0) & (at <= size - 1)).all():
            inside = b.binary("and", inside, within.reshape(-1, *[1] * (x.rank - 1 - axis)))
    y = composites.resize(b, x, taps)
    return b.select(inside, y, extrapolation_value) if inside.rank else y
