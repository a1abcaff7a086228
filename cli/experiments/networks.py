"""The networks that others have timed on real chips, as deployed, with seeded FP16 weights."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...toolchain.network import Builder, Network, Value, composite

__all__ = [
    "convolution_stack",
    "gemm",
    "layer_norm",
    "mobilenet_v1",
    "mobilenet_v2",
    "mobileone",
    "repvgg",
    "resnet18",
    "resnet50",
    "self_attention",
    "whisper_tiny_encoder",
]

_IMAGE = (1, 3, 224, 224)
_RELU, _RELU6, _GELU = ("relu",), ("clip", 0, 6), ("gelu",)


class _Layers:
    """Layers whose weights keep the activations near 1. Each is named by its kind and a number."""

    def __init__(self, *shape: int) -> None:
        self.b = Builder()
        self.x = self.b.input("x", shape)
        self._random = np.random.default_rng(0)
        self._count = 0

    def draw(self, *shape: int, deviation: float = 0.1) -> np.ndarray:
        return (self._random.standard_normal(shape, np.float32) * deviation).astype(np.float16)

    def named(self, operator: str) -> AbstractContextManager[None]:
        self._count += 1
        return self.b.source(f"{operator.lower()}{self._count}", operator)

    def conv(
        self,
        x: Value,
        outputs: int,
        size: int = 1,
        stride: int = 1,
        *,
        depthwise: bool = False,
        activation: tuple[Any, ...] = _RELU,
        biased: bool = True,
    ) -> Value:
        inputs, axes = 1 if depthwise else x.shape[1], x.rank - 2
        gain = 2 if activation else 1  # He's rule
        deviation = math.sqrt(gain / (inputs * size**axes))
        with self.named("DepthwiseConv" if depthwise else "Conv"):
            x = self.b.conv(
                x,
                self.draw(outputs, inputs, *[size] * axes, deviation=deviation),
                self.draw(outputs) if biased else None,
                strides=[stride] * axes,
                pads=[(size // 2, size // 2)] * axes,
                groups=x.shape[1] // inputs,
            )
            x = self.activate(x, activation)
        return x

    def separable(self, x: Value, outputs: int, stride: int, activation: tuple[Any, ...]) -> Value:
        x = self.conv(x, x.shape[1], 3, stride, depthwise=True, activation=activation)
        return self.conv(x, outputs, activation=activation)

    def activate(self, x: Value, activation: tuple[Any, ...]) -> Value:
        return self.b.unary(activation[0], x, *activation[1:]) if activation else x

    def add(self, x: Value, y: Value | np.ndarray, activation: tuple[Any, ...] = ()) -> Value:
        with self.named("Add"):
            x = self.activate(self.b.add(x, y), activation)
        return x

    def linear(self, x: Value, outputs: int, activation: tuple[Any, ...] = ()) -> Value:
        weights = self.draw(outputs, x.shape[-1], deviation=x.shape[-1] ** -0.5)
        with self.named("Linear"):
            x = self.activate(composite.linear(self.b, x, weights, self.draw(outputs)), activation)
        return x

    def norm(self, x: Value) -> Value:
        gain, bias = 1 + self.draw(x.shape[-1]), self.draw(x.shape[-1])
        with self.named("LayerNorm"):
            x = composite.layer_norm(self.b, x, [-1], 1e-5, gain, bias)
        return x

    def attention(self, x: Value, heads: int) -> Value:
        b, (tokens, width) = self.b, x.shape
        projections = [self.linear(x, width) for _ in range(3)]
        with self.named("Attention"):
            q, k, v = (b.move_axis(b.reshape(p, (tokens, heads, -1)), 1, 0) for p in projections)
            x = b.reshape(b.move_axis(composite.attention(b, q, k, v), 0, 1), x.shape)
        return self.linear(x, width)

    def classify(self, x: Value) -> Network:
        with self.named("Mean"):
            x = self.b.reduce("mean", x, [2, 3], keep=False)
        return self.finish(self.linear(x, 1000))

    def finish(self, y: Value) -> Network:
        self.b.output("y", y)
        return self.b.finish()


def gemm(rows: int, depth: int, columns: int) -> Network:
    net = _Layers(rows, depth)
    with net.named("MatMul"):
        y = net.b.matmul(net.x, net.draw(depth, columns, deviation=depth**-0.5))
    return net.finish(y)


def convolution_stack(
    channels: Sequence[int], side: int, *, batch: int = 1, relu: bool = True
) -> Network:
    """A 3×3 convolution between each two counts of `channels`."""
    net = _Layers(batch, channels[0], side, side)
    x = net.x
    for outputs in channels[1:]:
        x = net.conv(x, outputs, 3, activation=_RELU if relu else (), biased=False)
    return net.finish(x)


def layer_norm(tokens: int, width: int) -> Network:
    net = _Layers(tokens, width)
    return net.finish(net.norm(net.x))


def self_attention(tokens: int, width: int, heads: int) -> Network:
    net = _Layers(tokens, width)
    return net.finish(net.attention(net.x, heads))


def whisper_tiny_encoder() -> Network:
    """From 3,000 frames of 80 mel bands, which are 30 s of audio, to 1,500 tokens."""
    net, width = _Layers(1, 80, 3000), 384
    x = net.conv(net.conv(net.x, width, 3, activation=_GELU), width, 3, 2, activation=_GELU)
    with net.named("Transpose"):
        x = net.b.transpose(net.b.reshape(x, (width, -1)), (1, 0))
    x = net.add(x, net.draw(*x.shape))
    for _ in range(4):
        x = net.add(x, net.attention(net.norm(x), heads=6))
        x = net.add(x, net.linear(net.linear(net.norm(x), 4 * width, _GELU), width))
    return net.finish(net.norm(x))


def _blocks(widths: Iterable[float], counts: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The channels and the stride of each block, in stages that begin by halving the image."""
    for width, count in zip(widths, counts, strict=True):
        yield from ((int(width), 1 if block else 2) for block in range(count))


def _resnet(counts: Sequence[int], size: int, *, bottlenecks: bool) -> Network:
    net = _Layers(1, 3, size, size)
    x = net.conv(net.x, 64, 7, 2)
    with net.named("MaxPool"):
        x = net.b.pool("max", x, (3, 3), strides=(2, 2), pads=[(1, 1)] * 2)
    for width, stride in _blocks((64, 128, 256, 512), counts):
        stride = stride if width > 64 else 1  # the pool has done it
        if bottlenecks:
            y = net.conv(net.conv(net.conv(x, width), width, 3, stride), 4 * width, activation=())
        else:
            y = net.conv(net.conv(x, width, 3, stride), width, 3, activation=())
        if x.shape != y.shape:
            x = net.conv(x, y.shape[1], 1, stride, activation=())
        x = net.add(x, y, _RELU)
    return net.classify(x)


def resnet18(size: int = 224) -> Network:
    return _resnet((2, 2, 2, 2), size, bottlenecks=False)


def resnet50() -> Network:
    """Version 1.5, whose strides are on the 3×3 convolutions."""
    return _resnet((3, 4, 6, 3), 224, bottlenecks=True)


def mobilenet_v1() -> Network:
    net = _Layers(*_IMAGE)
    x = net.conv(net.x, 32, 3, 2, activation=_RELU6)
    for width, stride in ((64, 1), *_blocks((128, 256, 512, 1024), (2, 2, 6, 2))):
        x = net.separable(x, width, stride, _RELU6)
    return net.classify(x)


def mobilenet_v2() -> Network:
    net = _Layers(*_IMAGE)
    x = net.conv(net.x, 32, 3, 2, activation=_RELU6)
    blocks = [(16, 1), *_blocks((24, 32, 64), (2, 3, 4)), *[(96, 1)] * 3]
    for width, stride in (*blocks, *_blocks([160], [3]), (320, 1)):
        y = net.conv(x, 6 * x.shape[1], activation=_RELU6) if width > 16 else x
        y = net.conv(y, y.shape[1], 3, stride, depthwise=True, activation=_RELU6)
        y = net.conv(y, width, activation=())
        x = net.add(x, y) if x.shape == y.shape else y
    return net.classify(net.conv(x, 1280, activation=_RELU6))


def repvgg(counts: Sequence[int], factors: Sequence[float], *, separable: bool = False) -> Network:
    """Four stages of `counts` blocks, `factors` times as wide as ResNet-18's."""
    net = _Layers(*_IMAGE)
    widths = [factor * width for factor, width in zip(factors, (64, 128, 256, 512), strict=True)]
    x = net.conv(net.x, int(min(64, widths[0])), 3, 2)
    for width, stride in _blocks(widths, counts):
        x = net.separable(x, width, stride, _RELU) if separable else net.conv(x, width, 3, stride)
    return net.classify(x)


def mobileone(factors: Sequence[float]) -> Network:
    return repvgg((2, 8, 10, 1), factors, separable=True)
