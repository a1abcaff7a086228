"""Seeded random graphs against onnxruntime. Each operator meets the layout that the last left."""

import math

import numpy as np
import pytest

from anesim.hdl.config import Config

SIZES = (1, 2, 3, 4, 6, 9, 17, 32, 40, 64)
MAX_ELEMENTS = 20_000
CONFIGS = (
    Config(),
    Config(cores=2, lanes=8, l2_bytes=64 << 10, kmem_bytes=1 << 10),
    Config(cores=4, l2_to_kmem=True),
)


class Grower:
    """Each `add_` method extends the graph from `x` and returns the new tensor, or None."""

    def __init__(self, net):
        self.net, self.rng = net, net.rng

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def operand(self, *shape, scale=1.0):
        values = self.net.random(*shape, scale=scale)
        return self.pick([lambda: values, lambda: self.net.input(values=values)])()

    def window(self, shape, automatic=False):
        taps = [int(self.rng.integers(1, min(size, 4) + 1)) for size in shape[2:]]
        strides = [self.pick((1, 1, 2, 2, 3, 4)) for _ in taps]
        window = {"kernel_shape": taps, "strides": strides}
        if automatic and all(map(int.__le__, strides, taps)):
            return window | {"auto_pad": self.pick(("SAME_UPPER", "SAME_LOWER"))}
        return window | {"pads": [int(self.rng.integers(count)) for count in taps * 2]}

    def add_conv(self, x, shape):
        if len(shape) in (3, 4):
            groups = self.pick([n for n in (1, 2, 3, shape[1]) if shape[1] % n == 0])
            outputs, window = groups * self.pick((1, 1, 2, 5)), self.window(shape)
            dilations = [self.pick((1, 2)) if size > 6 else 1 for size in shape[2:]]
            weights = self.net.weights(outputs, shape[1] // groups, *window["kernel_shape"])
            bias = self.net.random(outputs)
            return self.net.Conv(x, weights, bias, group=groups, dilations=dilations, **window)

    def add_pool(self, x, shape):
        if len(shape) in (3, 4):
            window = self.window(shape, automatic=self.pick((0, 0, 1)))
            window["ceil_mode"] = self.pick((0, 1)) if "pads" in window else 0
            if self.pick((0, 1)):
                return self.net.MaxPool(x, **window)
            return self.net.AveragePool(x, count_include_pad=self.pick((0, 1)), **window)

    def add_pad(self, x, shape):
        mode = self.pick(("constant", "edge", "reflect", "wrap"))
        pads = [self.pick((0, 0, min(size - 1, 2))) for size in shape * 2]
        return self.net.Pad(x, pads, self.pick((0.0, 0.5)), mode=mode)

    def add_where(self, x, shape):
        mask = self.net.random(*[self.pick((1, size)) for size in shape]) > 0
        mask = self.net.Not(self.net.input(values=mask)) if self.pick((0, 1)) else mask
        return self.net.Where(mask, x, self.operand(shape[-1]))

    def add_gather(self, x, shape):
        axis = self.pick(range(len(shape)))
        indices = self.rng.integers(-shape[axis], shape[axis], self.pick(((3,), (2, 2))))
        return self.net.Gather(x, indices, axis=axis)

    def add_batch_normalization(self, x, shape):
        if len(shape) > 1:
            gain, bias, mean, spread = self.net.random(4, shape[1])
            return self.net.BatchNormalization(x, gain, bias, mean, 1 + abs(spread))

    def add_matmul(self, x, shape):
        batch = [self.pick((1, size)) for size in shape[:-2]] * self.pick((0, 1))
        if len(shape) > 1 and self.pick((0, 1)):
            other = self.operand(*batch, self.pick(SIZES), shape[-2], scale=shape[-2] ** -0.5)
            return self.net.MatMul(other, x)
        other = self.operand(*batch, shape[-1], self.pick(SIZES), scale=shape[-1] ** -0.5)
        return self.net.MatMul(x, other)

    def add_gram_matrix(self, x, shape):
        if len(shape) > 1 and shape[-2] <= 64:
            *batch, rows, columns = range(len(shape))
            product = self.net.MatMul(x, self.net.Transpose(x, perm=[*batch, columns, rows]))
            return self.net.Div(product, float(shape[-1]))

    def add_binary(self, x, shape):
        other = self.operand(*[self.pick((1, n)) for n in shape][self.pick(range(len(shape))) :])
        operands = self.pick([(x, other), (other, x), (x, self.net.Tanh(x))])
        return getattr(self.net, self.pick(("Add", "Sub", "Mul", "Max", "Min")))(*operands)

    def add_activation(self, x, shape):
        names = ("Relu", "LeakyRelu", "Tanh", "HardSigmoid", "Erf", "Abs", "Neg")
        return getattr(self.net, self.pick(names))(x)

    def add_reduction(self, x, shape):
        axes = self.rng.permutation(len(shape))[: self.pick((1, 1, 2))]
        keep = int(len(axes) == len(shape) or self.pick((0, 1)))
        return getattr(self.net, self.pick(("ReduceMean", "ReduceMax")))(x, axes, keepdims=keep)

    def add_softmax(self, x, shape):
        return self.net.Softmax(x, axis=self.pick(range(len(shape))))

    def add_layer_normalization(self, x, shape):
        axis = self.pick(range(len(shape)))
        scale, bias = (self.operand(*shape[axis:]) for _ in range(2))
        return self.net.LayerNormalization(x, scale, bias, axis=axis, epsilon=0.1)

    def add_transpose(self, x, shape):
        return self.net.Transpose(x, perm=self.rng.permutation(len(shape)).tolist())

    def add_reshape(self, x, shape):
        sizes, left = [], math.prod(shape)
        for _ in range(self.pick((0, 1, 2, 3, 3, 4))):
            sizes.append(self.pick([n for n in (*SIZES, *shape) if left % n == 0]))
            left //= sizes[-1]
        return self.net.Reshape(x, self.rng.permutation([*sizes, left]))

    def add_slice(self, x, shape):
        axis = self.pick(range(len(shape)))
        start, step = self.pick(range(shape[axis])), self.pick((1, 1, 2, 32, -1, -3))
        if step > 0 or start < 64:
            return self.net.Slice(x, [start], [10**9 * step], [axis], [step])

    def add_split_and_concat(self, x, shape):
        axis = self.pick(range(len(shape)))
        if shape[axis] > 1:
            cut = self.pick(range(1, shape[axis]))
            head, tail = self.net.Split(x, [cut, shape[axis] - cut], axis=axis, outputs=2)
            other = self.operand(*shape[:axis], self.pick(SIZES[:4]), *shape[axis + 1 :])
            return self.net.Concat(tail, other, head, axis=axis)

    def grow(self, layers):
        """The names of the tensors along the way."""
        shape = [SIZES[-1]] * 4
        while math.prod(shape) > MAX_ELEMENTS // 4:
            shape = [self.pick(SIZES) for _ in range(self.pick((2, 3, 4, 4, 4)))]
        tensors = [self.net.input(*shape)]
        moves = [name for name in dir(self) if name.startswith("add_")]
        while len(tensors) <= layers:
            result = getattr(self, self.pick(moves))(tensors[-1], shape)
            if result and (values := self.net.exact(result)[0]).size <= MAX_ELEMENTS:
                tensors.append(result)
                shape = values.shape
        return tensors[1:]


def agree(new_net, seed, engine="reference", config=None):
    net = new_net(seed)
    tensors = Grower(net).grow(layers=6)
    outputs = dict.fromkeys([tensors[len(tensors) // 2], tensors[-1]])
    config = config or CONFIGS[seed % len(CONFIGS)]
    return net.agrees(*outputs, tolerance=0.02, floor=0.05, engine=engine, config=config)


@pytest.mark.parametrize("seed", range(30))
def test_agrees_with_onnxruntime(new_net, seed):
    agree(new_net, seed)


@pytest.mark.slow
def test_many_more_agree(new_net):
    for seed in range(30, 150):
        agree(new_net, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_rtl_has_the_bits_of_the_reference(new_net, seed):
    rtl, reference = (agree(new_net, seed, engine, Config()) for engine in ("native", "reference"))
    np.testing.assert_equal(rtl.outputs, reference.outputs)
