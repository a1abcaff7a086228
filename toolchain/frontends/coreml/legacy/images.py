"""Pools, normalisations, and the layers that resize, pad or cut an image."""

from typing import Any

from ....network import Value
from ....network.operators import require
from .registry import Mil, choice, layer
from .weights import weights_of

__all__ = ["SAMPLING", "padding", "padding_3d", "sizes_3d"]

_POOLS = {
    "MAX": ("max_pool", "reduce_max"),
    "AVERAGE": ("avg_pool", "reduce_mean"),
    "L2": ("l2_pool", "reduce_l2_norm"),
}
SAMPLING = {
    "STRICT_ALIGN_ENDPOINTS_MODE": "STRICT_ALIGN_CORNERS",
    "ALIGN_ENDPOINTS_MODE": "ALIGN_CORNERS",
    "UPSAMPLE_MODE": "DEFAULT",
    "ROI_ALIGN_MODE": "OFFSET_CORNERS",
}
_PAD_MODES = {"constant": "constant", "reflection": "reflect", "replication": "replicate"}


def _borders(amounts: Any) -> list[int]:
    """Top, bottom, left and right."""
    edges = amounts.borderAmounts
    return [size for edge in edges for size in (edge.startEdgeSize, edge.endEdgeSize)] or [0] * 4


def padding(p: Any) -> dict[str, Any]:
    if p.HasField("same"):
        return {"pad_type": "same_lower" if p.same.asymmetryMode else "same"}
    return {"pad_type": "custom", "pad": _borders(p.valid.paddingAmounts)}


def padding_3d(p: Any) -> dict[str, Any]:
    sides = ("Front", "Back", "Top", "Bottom", "Left", "Right")
    amounts = [getattr(p, f"customPadding{side}") for side in sides]
    return {"pad_type": choice(p, "paddingType"), "pad": amounts}


def sizes_3d(p: Any, name: str) -> list[int]:
    return [getattr(p, name + axis) for axis in ("Depth", "Height", "Width")]


@layer("pooling")
def _pooling(mil: Mil, p: Any, x: Value) -> Value:
    pool, reduction = _POOLS[choice(p, "type")]
    if p.globalPooling:
        return mil(reduction, x=x, axes=[-2, -1], keep_dims=True)
    window = padding(p) | {"kernel_sizes": p.kernelSize or (3, 3), "strides": p.stride}
    if p.HasField("includeLastPixel"):
        amounts = p.includeLastPixel.paddingAmounts
        window |= {"ceil_mode": True, "pad": [size for size in amounts for _ in range(2)]}
    return mil.by_image(pool, x, exclude_padding_from_average=p.avgPoolExcludePadding, **window)


@layer("pooling3d")
def _pooling_3d(mil: Mil, p: Any, x: Value) -> Value:
    window = {"kernel_sizes": sizes_3d(p, "kernel"), "strides": sizes_3d(p, "stride")}
    window |= padding_3d(p) | {"exclude_padding_from_average": p.countExcludePadding}
    return mil(_POOLS[choice(p, "type")][0], x=x, **window)


@layer("globalPooling3d")
def _global_pooling_3d(mil: Mil, p: Any, x: Value) -> Value:
    return mil(_POOLS[choice(p, "type")][1], x=x, axes=[-3, -2, -1], keep_dims=True)


@layer("batchnorm")
def _batch_norm(mil: Mil, p: Any, x: Value) -> Value:
    names = ("gamma", "beta") if p.computeMeanVar else ("gamma", "beta", "mean", "variance")
    lists = {name: weights_of(mil, getattr(p, name), [p.channels]).data for name in names}
    one_image = x.size == x.shape[-3] * x.shape[-2] * x.shape[-1]
    usual = not p.computeMeanVar or p.instanceNormalization or one_image
    require(usual, "the statistics of a batch serve only training")
    operation = "instance_norm" if p.computeMeanVar else "batch_norm"
    return mil.by_image(operation, x, epsilon=p.epsilon or 1e-5, **lists)


@layer("mvn")
def _mean_and_variance(mil: Mil, p: Any, x: Value) -> Value:
    axes = [-3, -2, -1] if p.acrossChannels else [-2, -1]
    if p.normalizeVariance:
        return mil.layer_norm(x=x, axes=axes, epsilon=p.epsilon or 1e-6)
    return mil.sub(x=x, y=mil.reduce_mean(x=x, axes=axes, keep_dims=True))


@layer("layerNormalization")
def _layer_norm(mil: Mil, p: Any, x: Value) -> Value:
    gamma, beta = (weights_of(mil, part, p.normalizedShape).data for part in (p.gamma, p.beta))
    axes = range(-len(p.normalizedShape), 0)
    return mil.layer_norm(x=x, gamma=gamma, beta=beta, axes=axes, epsilon=p.eps)


@layer("l2normalize")
def _l2_normalize(mil: Mil, p: Any, x: Value) -> Value:
    return mil.l2_norm(x=x, epsilon=p.epsilon or 1e-6)


@layer("lrn")
def _local_response_norm(mil: Mil, p: Any, x: Value) -> Value:
    settings = {"size": p.localSize, "alpha": p.alpha, "beta": p.beta, "k": p.k or 1.0}
    return mil.by_image("local_response_norm", x, **settings)


@layer("upsample")
def _upsample(mil: Mil, p: Any, x: Value) -> Value:
    height, width = p.fractionalScalingFactor or p.scalingFactor or (1, 1)
    factors = {"scale_factor_height": height, "scale_factor_width": width}
    if choice(p, "mode") == "NN":
        return mil.by_image("upsample_nearest_neighbor", x, **factors)
    mode = choice(p, "linearUpsampleMode")
    grid = {"align_corners": mode == "ALIGN_CORNERS_TRUE", "half_pixel_centers": mode != "DEFAULT"}
    return mil.by_image("upsample_bilinear", x, **factors, **grid)


@layer("resizeBilinear")
def _resize_bilinear(mil: Mil, p: Any, x: Value) -> Value:
    height, width = p.targetSize or (1, 1)
    mode = SAMPLING[choice(p.mode, "samplingMethod")]
    sizes = {"target_size_height": height, "target_size_width": width}
    return mil.by_image("resize_bilinear", x, sampling_mode=mode, **sizes)


@layer("padding")
def _padding(mil: Mil, p: Any, x: Value) -> Value:
    mode = _PAD_MODES[p.WhichOneof("PaddingType")]
    return mil.pad(x=x, pad=_borders(p.paddingAmounts), mode=mode, constant_val=p.constant.value)


@layer("crop")
def _crop(mil: Mil, p: Any, x: Value, like: Value | None = None) -> Value:
    cuts = _borders(p.cropAmounts)
    if like:
        axes = zip(p.offset, x.shape[-2:], like.shape[-2:], strict=True)
        cuts = [cut for start, size, kept in axes for cut in (start, size - start - kept)]
        require(min(cuts) >= 0, f"{list(like.shape)} does not lie within {list(x.shape)}")
    return mil.crop(x=x, crop_height=cuts[:2], crop_width=cuts[2:])


@layer("reorganizeData")
def _reorganize(mil: Mil, p: Any, x: Value) -> Value:
    operation = choice(p, "mode").lower()
    size = "upscale_factor" if operation == "pixel_shuffle" else "block_size"
    return mil.by_image(operation, x, **{size: p.blockSize})
