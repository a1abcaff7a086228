"""Quantised networks, on the integer lanes and with 8-bit tensors between their layers."""

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.registers import Format
from anesim.sim import Model
from anesim.toolchain.compiler.observe import ObservedProgram
from anesim.toolchain.network import Weights, composite
from anesim.toolchain.network.operators import Quantize


class Quantised:
    """Each tensor gets the grid that spans it, as a calibration would choose."""

    def __init__(self, b):
        self.b, self.step = b, None

    def grid(self, x):
        values = self.b.network.evaluate(self.b.arrays)[x]
        low, high = min(values.min(), 0), max(values.max(), 0)
        self.step = float(high - low) / 255
        return self.b.apply(Quantize(self.step, round(-low / self.step) - 128, -128, 127), x)

    def weights(self, *shape):
        scales = self.b.rng.uniform(0.5, 2, (shape[0], *[1] * len(shape[1:]))) / 70
        codes = self.b.rng.integers(-127, 128, shape, np.int8)
        return Weights.quantized(codes, scales / np.sqrt(codes[0].size))

    def conv(self, x, outputs, size=1, groups=1, relu=False, bias=1, **window):
        weights = self.weights(outputs, x.shape[1] // groups, size, size)
        pads, biases = [(size // 2,) * 2] * 2, self.b.random(outputs, scale=bias)
        y = self.b.conv(x, weights, biases, pads=pads, groups=groups, **window)
        return self.grid(self.b.unary("relu", y) if relu else y)

    def agrees(self, y, steps=1, engine="reference"):
        """No result is more than `steps` from the model's, and most are the same."""
        program = self.b.compile(y)
        with Model(program, engine) as model:
            *_, got = model.predict(self.b.arrays)
        missed = np.rint(abs(got - self.b.network.evaluate(self.b.arrays)[y]) / self.step)
        assert missed.max() <= steps and missed.mean() < 0.15 * steps**2
        return program


def products(program):
    """The formats of the source and the result of each task that has weights."""
    weighted = (t for t in program.tasks() if t["NE.KernelCfg.KernelFmt"] == Format.INT8)
    return [(task["Common.ChCfg.InFmt"], task["Common.ChCfg.OutFmt"]) for task in weighted]


@pytest.fixture
def q(b):
    return Quantised(b)


@pytest.mark.parametrize("width", [7, 32, 70])
@pytest.mark.parametrize("groups", [1, 24])
def test_a_convolution_goes_from_codes_to_codes(b, q, width, groups):
    x = q.grid(b.given(values=abs(b.random(1, 24, 6, width))))
    program = q.agrees(q.conv(x, 24, 3, groups), engine="native")
    assert products(program) == [(Format.UINT8, Format.INT8)]


def test_a_zero_point_goes_into_the_bias_unless_there_is_padding(new_sketch):
    for size, source in ((1, Format.INT8), (3, Format.FP16)):
        q = Quantised(b := new_sketch())
        x = q.grid(b.given(values=b.random(1, 16, 8, 8) + 2))
        assert products(q.agrees(q.conv(x, 8, size, relu=True))) == [(source, Format.UINT8)]


@pytest.mark.parametrize("dilation", [1, 6])
@pytest.mark.parametrize(("channels", "size"), [(4, 2048), (64, 128)])
def test_a_padded_layer_with_a_zero_point_sums_in_32_bits(b, q, channels, size, dilation):
    """Large operands would overflow on their own, and a blur of many pixels as a sum."""
    x = b.given(values=b.random(1, channels, 14, 14, scale=size) + size)
    x = b.apply(Quantize(size / 32, -30, -128, 127), x)
    codes = b.rng.integers(64, 128, (4, channels, 3, 3), np.int8)
    weights = Weights.quantized(codes, np.full((4, 1, 1, 1), 0.01 / codes[0].size))
    y = b.conv(x, weights, pads=[(dilation, dilation)] * 2, dilations=[dilation] * 2)
    q.agrees(q.grid(y))


def test_a_bias_of_a_million_steps_of_the_sum(b, q):
    x = q.grid(b.given(values=abs(b.random(1, 512, 2, 8))))
    program = q.agrees(q.conv(x, 8, bias=12), engine="native")
    assert max(task["NE.AccBias.AccBiasShift"] for task in program.tasks()) >= 5


@pytest.mark.parametrize(("function", "tasks"), [("relu", 1), ("hard_swish", 3)])
def test_an_activation_reads_the_codes(b, q, function, tasks):
    x = q.grid(b.given(1, 8, 6, 20))
    b.output("sums", q.conv(x, 8))  # only a network with integer weights keeps codes
    with b.source("activation", "Activation"):
        y = b.unary(function, x)
        q.step = float(b.network.evaluate(b.arrays)[y].max()) / 127
        y = b.apply(Quantize(q.step, 0, -128, 127), y) if function == "relu" else q.grid(y)
    program = q.agrees(y, engine="native")
    assert program.metadata["operators"].count("Activation") == tasks + 1  # and back to FP16


def block(b, q):
    x = q.conv(q.grid(b.given(2, 3, 20, 40)), 32, 3, relu=True)
    x = b.pool("max", x, [3, 3], strides=[2, 2], pads=[(1, 1)] * 2)
    x = q.grid(b.unary("relu", b.add(x, q.conv(q.conv(x, 16, 3, relu=True), 32, 3))))
    x = q.grid(b.concat([x, q.conv(x, 8, relu=True)], 1))
    x = b.reshape(q.grid(b.reduce("mean", q.conv(x, 64, 3, strides=[2, 2]), [2, 3])), (2, 64))
    return q.grid(composite.linear(b, x, q.weights(100, 64), b.random(100)))


def test_pools_sums_and_joins_keep_the_codes(b, q):
    first, *others = products(q.agrees(block(b, q), steps=3, engine="native"))
    assert first[0] == Format.FP16 and not any(Format.FP16 in pair for pair in others[1:])


@pytest.mark.parametrize("shape", [(1, 40), (33, 96), (3, 64, 64)])
def test_products_between_moves(b, q, shape):
    x = q.grid(composite.linear(b, q.grid(b.given(*shape)), q.weights(96, shape[-1])))
    x = b.move_axis(b.slice(x, -1, 32, 96), -1, 0)
    y = q.grid(composite.linear(b, x, q.weights(24, x.shape[-1])))
    assert products(q.agrees(y, steps=2)) == [(Format.INT8, Format.INT8)] * 2


def test_the_check_reads_the_numbers_that_codes_stand_for(b, q):
    x = q.conv(q.grid(b.given(1, 8, 6, 6)), 8)
    step = q.step
    b.compile(q.conv(x, 8))
    observed = ObservedProgram(b.network, Config())
    with Model(observed.program, "reference") as model:
        got = observed.read(x, model.run(b.arrays).buffers)
    assert abs(got - b.network.evaluate(b.arrays)[x]).max() <= 1.01 * step
