"""Sampling an image at computed positions, and drawing random numbers."""

from typing import Any

import numpy as np

from ....network import Value
from ....network.operators import require
from .graph import Graph, on_host

__all__: list[str] = []

_PADDING = {"constant": "zeros", "border": "border", "reflection": "reflection"}
_PADDING["symmetric"] = "reflection"  # about the image's edge, rather than its outermost pixels


def _size(g: Graph, x: Value) -> Value:
    """The width and the height."""
    return g.cast(g.Gather(g.Shape(x), [3, 2]), "float32")


def _sampled(g: Graph, x: Value, pixels: Value, mode: str, padding: str, fill: Any) -> Value:
    """`pixels` are [batch][row][column][x, y], where the first pixel's centre is 0."""
    aligned, size = padding == "reflection", _size(g, x)
    span = g.Max(g.Sub(size, 1.0), 1.0) if aligned else size
    grid = g.Sub(g.Div(g.Add(g.Mul(pixels, 2.0), float(not aligned)), span), 1.0)
    settings = {"mode": mode.replace("bilinear", "linear"), "padding_mode": _PADDING[padding]}
    fill = fill if padding == "constant" else 0.0
    return g.Add(g.GridSample(g.Sub(x, fill), grid, align_corners=int(aligned), **settings), fill)


@on_host("resample")
def _resample(
    g: Graph,
    x: Value,
    coordinates: Value,
    padding_value: Any = 0.0,
    *,
    sampling_mode: str,
    padding_mode: str,
    coordinates_mode: str,
    align_corners: bool,
) -> Value:
    at = g.cast(coordinates, "float32")
    if coordinates_mode != "unnormalized":
        at = at if coordinates_mode == "normalized_zero_to_one" else g.Div(g.Add(at, 1.0), 2.0)
        at = g.Mul(at, g.Sub(_size(g, x), float(align_corners)))
        at = at if align_corners else g.Sub(at, 0.5)
    return _sampled(g, x, at, sampling_mode, padding_mode, padding_value)


@on_host("affine")
def _affine(
    g: Graph,
    x: Value,
    transform_matrix: Value,
    padding_value: Any = 0.0,
    *,
    output_height: int,
    output_width: int,
    sampling_mode: str,
    padding_mode: str,
    coordinates_mode: str,
    align_corners: bool,
) -> Value:
    require(coordinates_mode == "normalized_minus_one_to_one", "its coordinates are not supported")
    batch, plane = g.Shape(x, end=1), (output_height, output_width)
    matrices = g.Expand(g.Reshape(transform_matrix, [-1, 2, 3]), g.Concat(batch, [2, 3], axis=0))
    size = g.Concat(batch, [1, *plane], axis=0)
    grid = g.AffineGrid(matrices, size, align_corners=int(align_corners))
    modes = {"sampling_mode": sampling_mode, "padding_mode": padding_mode}
    modes["coordinates_mode"] = coordinates_mode
    grid = g.stating(grid, (x.shape[0], *plane, 2))
    return _resample(g, x, grid, padding_value, align_corners=align_corners, **modes)


@on_host("crop_resize")
def _crop_resize(
    g: Graph,
    x: Value,
    boxes: Value | None = None,
    box_indices: Value | None = None,
    roi: Value | None = None,
    pad_value: Any = 0.0,
    *,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: str = "CORNERS_HEIGHT_FIRST",
    sampling_mode: str = "DEFAULT",
) -> Value:
    """Before iOS 17 a `roi` holds each box, perhaps behind its image's index."""
    if roi:
        require(roi.shape[2] == 5 or x.shape[0] == 1, "each of its boxes must name one image")
        rows = g.Squeeze(roi, [1, 3, 4])
        boxes = g.Slice(rows, [-4], [5], [1])
        box_indices = g.Gather(rows, 0, axis=1) if roi.shape[2] == 5 else None
    order = [0, 1, 2, 3] if box_coordinate_mode.endswith("WIDTH_FIRST") else [1, 0, 3, 2]
    pairs = g.Mul(g.Gather(g.cast(boxes, "float32"), order, axis=1), spatial_scale)
    start, span = g.Split(g.Unsqueeze(pairs, [1, 2]), [2, 2], axis=3, outputs=2)
    if box_coordinate_mode.startswith("CENTER"):
        start = g.Sub(start, g.Div(span, 2.0))
    else:
        span = g.Sub(span, start)
    last = g.Sub(_size(g, x), 1.0)
    if normalized_coordinates:
        start, span = g.Mul(start, last), g.Mul(span, last)
    shares = np.meshgrid(*(_shares(sampling_mode, n) for n in (target_width, target_height)))
    span = g.Max(span, 1.0) if sampling_mode == "OFFSET_CORNERS" else span
    pixels = g.Add(start, g.Mul(span, np.stack(shares, -1)))
    if box_indices:
        x = g.Gather(x, g.cast(box_indices, "int64"))
    else:
        x = g.Expand(x, g.Concat(g.Shape(pixels, end=1), [1, 1, 1], axis=0))
    outside = g.cast(g.Or(g.Less(pixels, 0.0), g.Greater(pixels, last)), "float32")
    outside = g.Unsqueeze(g.cast(g.ReduceMax(outside, [3], keepdims=0), "bool"), [1])
    y = g.Where(outside, pad_value, _sampled(g, x, pixels, "bilinear", "border", 0.0))
    return g.Unsqueeze(y, [1]) if roi else y


def _shares(mode: str, outputs: int) -> np.ndarray:
    """How far through its box each output lies."""
    require(
        mode.endswith("CORNERS") and mode != "UNALIGN_CORNERS", f"the mode {mode} is not supported"
    )
    if mode == "OFFSET_CORNERS" or (mode == "ALIGN_CORNERS" and outputs == 1):
        return (np.arange(outputs) + 0.5) / outputs
    return np.linspace(0, 1, outputs)


def _drawn(g: Graph, operator: str, shape: Value, seed: int, **settings: Any) -> Value:
    """The numbers are onnxruntime's, not those that Core ML would draw from this seed."""
    like = g.stating(g.Expand(0.0, shape), (None,) * shape.shape[0])
    return g.node(operator, like, seed=float(seed) if seed >= 0 else None, **settings)


@on_host("random_normal")
def _normal(g: Graph, shape: Value, *, mean: float = 0, stddev: float = 1, seed: int = -1) -> Value:
    return _drawn(g, "RandomNormalLike", shape, seed, mean=float(mean), scale=float(stddev))


@on_host("random_uniform")
def _uniform(g: Graph, shape: Value, *, low: float = 0, high: float = 1, seed: int = -1) -> Value:
    return _drawn(g, "RandomUniformLike", shape, seed, low=float(low), high=float(high))


@on_host("random_bernoulli")
def _bernoulli(g: Graph, shape: Value, *, prob: float = 0.5, seed: int = -1) -> Value:
    return g.cast(g.Less(_uniform(g, shape, seed=seed), prob), "float32")


@on_host("random_categorical")
def _categorical(
    g: Graph, x: Value, *, mode: str = "logits", size: int = 1, seed: int = -1
) -> Value:
    rows = g.Flatten(x if mode == "logits" else g.Log(x), axis=x.rank - 1)
    drawn = g.Multinomial(rows, sample_size=size, seed=float(seed) if seed >= 0 else None)
    y = g.Reshape(g.cast(drawn, "float32"), g.Concat(g.Shape(x, end=-1), [size], axis=0))
    return g.stating(y, (*x.shape[:-1], size))
