"""Seeded networks of the blocks that image and language models are made of, at any size."""

import math

import numpy as np

from anesim.toolchain.frontends import composites
from anesim.toolchain.network import Builder, composite


class _Blocks:
    def __init__(self, seed):
        self.b, self.rng, self.count = Builder(), np.random.default_rng(seed), 0

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def draw(self, *shape):
        deviation = math.prod(shape[1:]) ** -0.5 if shape[1:] else 0.1
        return (deviation * self.rng.standard_normal(shape, np.float32)).astype(np.float16)

    def layer(self, operator, build, *operands, **options):
        self.count += 1
        with self.b.source(f"{operator}{self.count}", operator):
            result = build(*operands, **options)
        return result

    def conv(self, x, outputs, size=1, stride=1, groups=1):
        weights = self.draw(outputs, x.shape[1] // groups, size, size)
        window = {"strides": [stride] * 2, "pads": [(size // 2,) * 2] * 2, "groups": groups}
        return self.layer("Conv", self.b.conv, x, weights, self.draw(outputs), **window)

    def linear(self, x, outputs):
        weights = self.draw(outputs, x.shape[-1])
        return self.layer("Linear", composite.linear, self.b, x, weights, self.draw(outputs))

    def activate(self, x):
        return self.layer("Activation", self.b.unary, self.pick("relu", "gelu", "silu"), x)

    def add(self, x, y):
        return self.layer("Add", self.b.add, x, y)

    def residual(self, x):
        y = self.activate(self.conv(x, self.pick(32, 64, 96), 3))
        return self.layer("Relu", self.b.unary, "relu", self.add(x, self.conv(y, x.shape[1], 3)))

    def inverted(self, x):
        y = self.activate(self.conv(x, wide := 3 * x.shape[1]))
        y = self.activate(self.conv(y, wide, self.pick(3, 5, 7), groups=wide))
        return self.add(x, self.conv(y, x.shape[1]))

    def excite(self, x):
        mean = self.layer("Mean", self.b.reduce, "mean", x, [2, 3])
        gate = self.conv(self.activate(self.conv(mean, 16)), x.shape[1])
        return self.layer("Mul", self.b.mul, x, self.layer("Gate", self.b.unary, "sigmoid", gate))

    def dense(self, x):
        parts = [x]
        for _ in range(3):
            y = self.layer("Concat", self.b.concat, parts, 1)
            gain, bias, mean, variance = (at + self.draw(y.shape[1]) for at in (1, 0, 0, 1))
            y = self.layer("Norm", composites.batch_norm, self.b, y, gain, bias, mean, variance, 0)
            parts.append(self.conv(self.layer("Relu", self.b.unary, "relu", y), 32, 3))
        return self.conv(self.layer("Concat", self.b.concat, parts, 1), x.shape[1])

    def shrink(self, x):
        if x.shape[2] < 20:
            return x
        if kind := self.pick("max", "mean", None):
            return self.layer("Pool", self.b.pool, kind, x, [2, 2], strides=[2, 2])
        return self.conv(x, min(2 * x.shape[1], 192), 3, 2)

    def pixelwise(self, x):
        """ConvNeXt's block, whose norm and products run along the channels."""
        y = self.layer("Transpose", self.b.transpose, self.conv(x, x.shape[1], 3), (0, 2, 3, 1))
        y = self.layer("LayerNorm", composite.layer_norm, self.b, y, [-1], 1e-5)
        y = self.linear(self.activate(self.linear(y, 2 * x.shape[1])), x.shape[1])
        return self.add(x, self.layer("Transpose", self.b.transpose, y, (0, 3, 1, 2)))

    def attend(self, x):
        b, (_, channels, height, width) = self.b, x.shape
        if height * width > 400:
            return x
        tokens = self.layer("Flatten", lambda: b.move_axis(b.reshape(x, (channels, -1)), 0, 1))
        y = self.layer("LayerNorm", composite.layer_norm, b, tokens, [-1], 1e-5)
        q, k, v = (b.move_axis(b.reshape(self.linear(y, 128), (-1, 2, 64)), 1, 0) for _ in range(3))
        y = self.layer("Attention", composite.attention, b, q, k, v)
        y = self.add(tokens, self.linear(b.reshape(b.move_axis(y, 0, 1), (-1, 128)), channels))
        return self.layer("Unflatten", lambda: b.reshape(b.move_axis(y, 1, 0), x.shape))


def random_network(seed, blocks=4, sides=(14, 16, 28, 32, 40, 56)):
    net = _Blocks(seed)
    side = net.pick(*sides)
    x = net.conv(net.b.input("x", (1, 16, side, side)), net.pick(32, 48, 64))
    kinds = (net.residual, net.inverted, net.excite, net.dense, net.shrink, net.pixelwise)
    for _ in range(blocks):
        x = net.pick(*kinds, net.attend)(x)
    net.b.output("y", x)
    return net.b.finish()
