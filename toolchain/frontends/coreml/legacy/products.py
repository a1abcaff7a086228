"""Convolutions, dense layers and embeddings."""

import math
from typing import Any

from ....network import Value
from ....network.operators import require
from .images import padding, padding_3d, sizes_3d
from .registry import Mil, layer
from .weights import bias_of, weights_of

__all__: list[str] = []


def _kernel(mil: Mil, p: Any, channels: int, taps: list[int]) -> Value:
    """`channels` counts the inputs of one group, but of all groups in a deconvolution."""
    if p.isDeconvolution:
        return weights_of(
            mil, p.weights, (channels, p.outputChannels // (p.nGroups or 1), *taps), 1
        )
    return weights_of(mil, p.weights, (p.outputChannels, channels, *taps))


def _common(mil: Mil, p: Any) -> dict[str, Any]:
    sized = p.isDeconvolution and p.outputShape
    return {
        "bias": bias_of(mil, p, p.outputChannels),
        "groups": p.nGroups or 1,
        "output_shape": [1, p.outputChannels, *p.outputShape] if sized else None,
    }


@layer("convolution")
def _convolution(mil: Mil, p: Any, x: Value, kernel: Value | None = None) -> Value:
    return mil.by_image(
        "conv_transpose" if p.isDeconvolution else "conv",
        x,
        weight=kernel or _kernel(mil, p, p.kernelChannels, list(p.kernelSize or (3, 3))),
        strides=p.stride,
        dilations=p.dilationFactor,
        **padding(p),
        **_common(mil, p),
    )


@layer("convolution3d")
def _convolution_3d(mil: Mil, p: Any, x: Value) -> Value:
    channels = p.inputChannels // (1 if p.isDeconvolution else p.nGroups or 1)
    return mil(
        "conv_transpose" if p.isDeconvolution else "conv",
        x=x,
        weight=_kernel(mil, p, channels, sizes_3d(p, "kernel")),
        strides=sizes_3d(p, "stride"),
        dilations=sizes_3d(p, "dilation"),
        **padding_3d(p),
        **_common(mil, p),
    )


def _dense(mil: Mil, p: Any, x: Value, inputs: int, outputs: int) -> Value:
    require(not p.int8DynamicQuantize, "how Core ML quantises its input is not published")
    weight = weights_of(mil, p.weights, (outputs, inputs))
    return mil.linear(x=x, weight=weight, bias=bias_of(mil, p, outputs))


@layer("innerProduct")
def _inner_product(mil: Mil, p: Any, x: Value) -> Value:
    """Of four or five axes, the last three are the features."""
    if x.rank < 4:
        return _dense(mil, p, x, p.inputChannels, p.outputChannels)
    rows = mil.shaped(x, (-1, math.prod(x.shape[-3:])))
    y = _dense(mil, p, rows, p.inputChannels, p.outputChannels)
    return mil.shaped(y, (*x.shape[:-3], -1, 1, 1))


@layer("batchedMatmul")
def _matmul(mil: Mil, p: Any, x: Value, y: Value | None = None) -> Value:
    if y is None:
        return _dense(mil, p, x, p.weightMatrixFirstDimension, p.weightMatrixSecondDimension)
    y = y if y.rank > 1 else mil.shaped(y, (-1, 1))
    return mil.matmul(x=mil.ranked(x, 2), y=y, transpose_x=p.transposeA, transpose_y=p.transposeB)


@layer("dot")
def _dot(mil: Mil, p: Any, x: Value, y: Value) -> Value:
    if p.cosineSimilarity:
        x, y = (mil.l2_norm(x=side, epsilon=0.0) for side in (x, y))
    return mil.reduce_sum(x=mil.mul(x=x, y=y), axes=[-3], keep_dims=True)


def _embedded(mil: Mil, p: Any, tokens: Value, words: int, width: int, unit_axes: int) -> Value:
    require(set(tokens.shape[-unit_axes:]) == {1}, f"{list(tokens.shape)} is no list of tokens")
    table = mil.transpose(x=weights_of(mil, p.weights, (width, words)), perm=[1, 0])
    rows = mil.gather(x=table, indices=mil.shaped(mil.integers(tokens), tokens.shape[:-unit_axes]))
    return mil.add(x=rows, y=bias) if (bias := bias_of(mil, p, width)) else rows


@layer("embedding", any_type=True)
def _embedding(mil: Mil, p: Any, tokens: Value) -> Value:
    return mil.expand_dims(
        x=_embedded(mil, p, tokens, p.inputDim, p.outputChannels, 3), axes=[-2, -1]
    )


@layer("embeddingND", any_type=True)
def _embedding_nd(mil: Mil, p: Any, tokens: Value) -> Value:
    return _embedded(mil, p, tokens, p.vocabSize, p.embeddingSize, 1)
