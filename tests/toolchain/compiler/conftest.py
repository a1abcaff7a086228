"""Small networks, built without a front end, and their results on the chip and in FP32."""

import numpy as np
import pytest

from anesim.sim import Model
from anesim.toolchain.compiler import compile_network
from anesim.toolchain.network import Builder


class Sketch(Builder):
    def __init__(self, seed=0):
        super().__init__()
        self.rng, self.arrays = np.random.default_rng(seed), {}

    def random(self, *shape, scale=1.0):
        """Values that FP16 holds exactly."""
        return (self.rng.standard_normal(shape) * scale).astype(np.float16).astype(np.float32)

    def given(self, *shape, values=None):
        name = f"x{len(self.arrays)}"
        array = self.arrays[name] = self.random(*shape) if values is None else np.asarray(values)
        return self.input(name, array.shape, array.dtype)

    def compile(self, *results, config=None, **options):
        for value in results:
            self.output(f"y{len(self.network.outputs)}", value)
        return compile_network(self.finish(), config, **options)

    def agrees(self, *results, tolerance=3e-3, config=None, engine="reference"):
        """Asserts that no element is further from FP32's than `tolerance` of the largest."""
        program = self.compile(*results, config=config)
        with Model(program, engine, config) as model:
            self.run = model.run(self.arrays)
        exact = self.network.evaluate(self.arrays)
        for name, value, _ in self.network.outputs:
            got, wanted = self.run.outputs[name].astype(float), exact[value].astype(float)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * abs(wanted).max())
        return program


@pytest.fixture
def new_sketch():
    return Sketch


@pytest.fixture
def b():
    return Sketch()
