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

    def moves(self):
        return [name for name in vars(type(self)) if name.startswith("add_")]

    def grow(self, layers):
        """The names of the tensors along the way."""
        shape = [SIZES[-1]] * 4
        while math.prod(shape) > MAX_ELEMENTS // 4:
            shape = [self.pick(SIZES) for _ in range(self.pick((2, 3, 4, 4, 4)))]
        tensors = [self.net.input(*shape)]
        moves = sorted(self.moves())
        while len(tensors) <= layers:
            result = getattr(self, self.pick(moves))(tensors[-1], shape)
            if result and (values := self.net.exact(result)[0]).size <= MAX_ELEMENTS:
                tensors.append(result)
                shape = values.shape
        return tensors[1:]


class WideGrower(Grower):
    """The operators that are composed of others, among some that stir the layouts."""

    def moves(self):
        return [*super().moves(), "add_transpose", "add_reshape", "add_binary"]

    def add_conv_transpose(self, x, shape):
        if len(shape) in (3, 4):
            groups = self.pick([n for n in (1, 2, shape[1]) if shape[1] % n == 0])
            taps, strides = ([self.pick((1, 2, 2, 3, 4)) for _ in shape[2:]] for _ in range(2))
            window = {
                "strides": strides,
                "dilations": [self.pick((1, 1, 2)) for _ in taps],
                "pads": [int(self.rng.integers((count + 1) // 2)) for count in taps * 2],
                "output_padding": [int(self.rng.integers(stride)) for stride in strides],
            }
            share = self.pick((1, 3))
            weights = self.net.random(shape[1], share, *taps, scale=(groups / shape[1]) ** 0.5)
            bias = self.net.random(groups * share)
            return self.net.ConvTranspose(x, weights, bias, group=groups, **window)

    def add_resize(self, x, shape):
        if len(shape) == 4:
            placings = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
            roundings = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
            settings = {
                "mode": self.pick(("nearest", "linear")),
                "coordinate_transformation_mode": self.pick(placings),
                "nearest_mode": self.pick(roundings),
            }
            scales = [1, 1, *(self.pick((2, 2, 3, 1.5, 0.5 if n > 1 else 1)) for n in shape[2:])]
            sizes = [*shape[:2], self.pick(SIZES[:7]), self.pick(SIZES)]
            target = self.pick(([np.float32(scales)], ["", sizes]))
            return self.net.Resize(x, "", *target, **settings)

    def add_shuffle(self, x, shape):
        block = self.pick((2, 2, 3))
        if len(shape) == 4 and shape[1] % block**2 == 0:
            return self.net.DepthToSpace(x, blocksize=block, mode=self.pick(("DCR", "CRD")))
        if len(shape) == 4 and shape[2] % block == shape[3] % block == 0:
            return self.net.SpaceToDepth(x, blocksize=block)

    def add_prelu(self, x, shape):
        return self.net.PRelu(x, self.operand(*[self.pick((1, size)) for size in shape]))

    def add_group_normalization(self, x, shape):
        if len(shape) > 2:
            groups = self.pick([n for n in (1, 2, 3, shape[1]) if shape[1] % n == 0])
            operands = x, *self.net.random(2, shape[1])
            if groups == shape[1]:
                return self.net.InstanceNormalization(*operands, epsilon=0.1)
            return self.net.GroupNormalization(*operands, num_groups=groups, epsilon=0.1)

    def add_norm(self, x, shape):
        axis = self.pick(range(len(shape)))
        if self.pick((0, 1)):
            return self.net.RMSNormalization(x, self.operand(*shape[axis:]), axis=axis, epsilon=0.1)
        lifted = self.net.Add(self.net.Abs(x), 0.5)
        return self.net.LpNormalization(lifted, axis=axis, p=self.pick((1, 2)))

    def add_local_response_norm(self, x, shape):
        if len(shape) == 4:
            return self.net.LRN(x, size=self.pick((3, 5)), alpha=0.5, bias=self.pick((1.0, 2.0)))

    def add_function(self, x, shape):
        names = ("Softplus", "Mish", "Sin", "Cos", "LogSoftmax", "Softsign", "Selu")
        return getattr(self.net, self.pick(names))(x)

    def add_further_reduction(self, x, shape):
        name = self.pick(("ReduceMin", "ReduceL2", "ReduceLogSumExp"))
        total = getattr(self.net, name)(x, self.rng.permutation(len(shape))[: self.pick((1, 2))])
        return self.net.Softsign(total)

    def add_cumulative_sum(self, x, shape):
        axis = self.pick(range(len(shape)))
        sums = self.net.CumSum(x, axis, exclusive=self.pick((0, 1)), reverse=self.pick((0, 1)))
        return self.net.Div(sums, float(shape[axis]))

    def add_einsum(self, x, shape):
        sizes = dict(zip("abcdefgh", shape, strict=False))
        mine, sizes["z"] = "".join(sizes), self.pick(SIZES[:6])
        theirs = [*self.rng.permutation(list(sizes))[: self.pick((1, 2, 3))]]
        labels = sorted({*mine, *theirs})
        kept = self.rng.permutation(labels)[: self.pick((len(labels), max(len(labels) - 1, 1)))]
        depth = math.prod(sizes[label] for label in labels if label not in kept)
        other = self.operand(*(sizes[label] for label in theirs), scale=1 / depth)
        return self.net.Einsum(x, other, equation=f"{mine},{''.join(theirs)}->{''.join(kept)}")

    def add_tile(self, x, shape):
        return self.net.Tile(x, [self.pick((1, 1, 2, 3)) for _ in shape])

    def add_gather_nd(self, x, shape):
        sizes = np.array(shape[: self.pick((1, 2))])
        return self.net.GatherND(x, self.rng.integers(-sizes, sizes, (3, len(sizes))))

    def add_comparison(self, x, shape):
        """Of operands that FP16 holds exactly, as the least rounding could tip it."""
        name = self.pick(("Less", "LessOrEqual", "Equal", "Greater", "GreaterOrEqual"))
        left = self.net.input(values=self.net.random(*shape).round())
        chosen = getattr(self.net, name)(left, self.net.random(shape[-1]).round())
        return self.net.Where(chosen, x, 0.5)

    def add_attention(self, x, shape):
        if len(shape) == 4:
            heads, keys = self.pick((1, shape[1])), self.pick(SIZES)
            key = self.operand(shape[0], heads, keys, shape[3], scale=0.5)
            value = self.operand(shape[0], heads, keys, self.pick(SIZES))
            mask = (self.net.random(shape[2], keys) > -1) | (np.arange(keys) == 0)
            mask = self.pick(("", mask, self.net.random(*mask.shape)))
            return self.net.Attention(x, key, value, mask, is_causal=self.pick((0, 1)))

    def add_rotary_embedding(self, x, shape):
        if len(shape) == 4 and shape[3] % 2 == 0:
            angles = self.net.random(70 + shape[2], shape[3] // 2, scale=3)
            positions = self.net.input(values=self.rng.integers(70, size=(shape[0], shape[2])))
            operands = x, np.cos(angles), np.sin(angles), positions
            return self.net.RotaryEmbedding(*operands, interleaved=self.pick((0, 1)))


def grown(new_net, seed):
    """Odd seeds draw on the wider set of operators."""
    net = new_net(seed, opset=23)
    tensors = (WideGrower if seed % 2 else Grower)(net).grow(layers=6)
    return net, dict.fromkeys([tensors[len(tensors) // 2], tensors[-1]])


def agree(new_net, seed, engine="reference", config=None):
    net, outputs = grown(new_net, seed)
    net.means_the_same(*outputs, tolerance=1e-4)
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
