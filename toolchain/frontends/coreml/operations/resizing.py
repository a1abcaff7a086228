"""Upsampling and resizing. They differ only in where on the input each output lies."""

from collections.abc import Sequence

import numpy as np

from ....network import Builder, Unsupported, Value
from ....network.operators import require
from ...composites import counting, linear_taps, nearest_taps, resize
from .registry import operation

__all__: list[str] = []


def _positions(mode: str, inputs: int, outputs: int) -> np.ndarray:
    steps = counting(outputs)
    match mode:
        case "DEFAULT":
            return steps * inputs / outputs
        case "UNALIGN_CORNERS":
            return (steps + 0.5) * inputs / outputs - 0.5
        case "OFFSET_CORNERS":
            return (steps + 0.5) * max(inputs - 1, 1) / outputs
        case "ALIGN_CORNERS" if outputs == 1:
            return steps + (inputs - 1) / 2
        case "ALIGN_CORNERS" | "STRICT_ALIGN_CORNERS":
            return steps * (inputs - 1) / max(outputs - 1, 1)
    raise Unsupported(f"there is no sampling mode {mode!r}")


def _resize(b: Builder, x: Value, sizes: Sequence[int], mode: str, *, nearest: bool) -> Value:
    """`sizes` are those of the last axes."""
    require(0 < len(sizes) <= x.rank and min(sizes) > 0, f"it cannot resize to {list(sizes)}")
    axes = {}
    for axis, outputs in enumerate(sizes, x.rank - len(sizes)):
        positions = _positions(mode, inputs := x.shape[axis], outputs)
        indices = np.floor(positions if mode == "DEFAULT" else positions + 0.5)
        axes[axis] = nearest_taps(indices, inputs) if nearest else linear_taps(positions, inputs)
    return resize(b, x, axes)


def _scaled(x: Value, stated: Sequence[int], *factors: float) -> list[int]:
    """The product is rounded to FP32 and then down, unless the file has `stated` the sizes."""
    products = np.array(x.shape[-2:], np.float32) * np.array(factors, np.float32)
    return list(stated) or [int(product) for product in products]


@operation("upsample_nearest_neighbor")
def _upsample_nearest(
    b: Builder,
    x: Value,
    *,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    stated: Sequence[int] = (),
) -> Value:
    sizes = _scaled(x, stated, scale_factor_height, scale_factor_width)
    return _resize(b, x, sizes, "DEFAULT", nearest=True)


@operation("upsample_bilinear")
def _upsample_bilinear(
    b: Builder,
    x: Value,
    *,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool = True,
    stated: Sequence[int] = (),
) -> Value:
    unaligned = "UNALIGN_CORNERS" if half_pixel_centers else "DEFAULT"
    sizes = _scaled(x, stated, scale_factor_height, scale_factor_width)
    return _resize(
        b, x, sizes, "STRICT_ALIGN_CORNERS" if align_corners else unaligned, nearest=False
    )


@operation("resize_nearest_neighbor")
def _resize_nearest(
    b: Builder, x: Value, *, target_size_height: int, target_size_width: int
) -> Value:
    return _resize(b, x, (target_size_height, target_size_width), "UNALIGN_CORNERS", nearest=True)


@operation("resize_bilinear")
def _resize_bilinear(
    b: Builder,
    x: Value,
    *,
    target_size_height: int = 1,
    target_size_width: int = 1,
    sampling_mode: str = "DEFAULT",
) -> Value:
    return _resize(b, x, (target_size_height, target_size_width), sampling_mode, nearest=False)


@operation("resize")
def _resize_to_shape(
    b: Builder,
    x: Value,
    *,
    shape: list[int],
    resized_dims: int,
    interpolation_mode: str = "LINEAR",
    sampling_mode: str = "DEFAULT",
) -> Value:
    pairs = zip(shape[-resized_dims:], x.shape[-resized_dims:], strict=True)
    sizes = [wanted or size for wanted, size in pairs]
    return _resize(b, x, sizes, sampling_mode, nearest=interpolation_mode != "LINEAR")
