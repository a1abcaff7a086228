"""Convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from ....network import Value, composite
from ....network.builder import sweeps
from ....network.operators import require
from ..call import Call, converts

__all__ = ["convolve"]


def _pairs(pads: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def _split(total: int, auto_pad: str) -> tuple[int, int]:
    """An odd one goes behind for SAME_UPPER, and else in front."""
    before = max(total, 0) // 2 if auto_pad == "SAME_UPPER" else (max(total, 0) + 1) // 2
    return before, total - before


def _window(
    x: Value,
    taps: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> dict[str, Any]:
    """The builder's arguments for a window with these attributes."""
    widths = _pairs(pads) if auto_pad in ("NOTSET", "") else []
    if auto_pad.startswith("SAME"):
        for sweep, size in zip(sweeps(taps, strides, dilations, ()), x.shape[2:], strict=True):
            covered = (size - 1) // sweep.stride * sweep.stride + sweep.reach
            widths.append(_split(max(covered - size, 0), auto_pad))
    return {"strides": strides, "dilations": dilations, "pads": widths}


def _taps(weights: Value, kernel_shape: Sequence[int] | None) -> list[int]:
    taps = list(weights.shape[2:])
    require(kernel_shape in (None, taps), f"weights of {list(weights.shape)} do not fit its window")
    return taps


@converts("Conv")
def convolve(
    call: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **window: Any,
) -> Value:
    geometry = _window(x, _taps(weights, kernel_shape), **window)
    return call.b.conv(
        x, call.settled(weights), bias and call.settled(bias), groups=group, **geometry
    )


@converts("ConvTranspose")
def _conv_transpose(
    call: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Value:
    axes, cuts = sweeps(_taps(weights, kernel_shape), strides, dilations, _pairs(pads)), []
    extras = output_padding or [0] * len(axes)
    for axis, (sweep, size, extra) in enumerate(zip(axes, x.shape[2:], extras, strict=True)):
        before, after, whole = sweep.before, sweep.after, (size - 1) * sweep.stride + sweep.reach
        if output_shape:
            before, after = _split(whole + extra - output_shape[axis - len(axes)], auto_pad)
        elif auto_pad.startswith("SAME"):
            before, after = _split(max(whole + extra - size * sweep.stride, 0), auto_pad)
        cuts.append((before, after - extra))
    weights, bias = call.settled(weights), bias and call.settled(bias)
    return composite.conv_transpose(
        call.b, x, weights, bias, strides=strides, dilations=dilations, pads=cuts, groups=group
    )


@converts("MaxPool AveragePool")
def _pool(
    call: Call,
    x: Value,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **window: Any,
) -> Value:
    disputed = len(kernel_shape) > 2 and ceil_mode and count_include_pad
    require(not disputed, "onnx and onnxruntime differ on padding that counts in a 3-D ceil_mode")
    return call.b.pool(
        "max" if call.operator == "MaxPool" else "mean",
        x,
        kernel_shape,
        ceil=bool(ceil_mode),
        padding_counts=bool(count_include_pad),
        **_window(x, kernel_shape, **window),
    )
