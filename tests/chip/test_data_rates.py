"""Work that the memory limits: packed weights, and a transpose.

On an M1, INT8 weights make the product of one row 1.70 times as fast, and a 4-bit palette 3.10.
"""

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.registers import BinaryPoint
from anesim.sim import Model
from anesim.toolchain.assembly.assembler import assemble
from anesim.toolchain.assembly.tasks import NeuralTask, Operand, Shape, stage
from anesim.toolchain.formats.kernel import pack_kernel
from anesim.toolchain.formats.tensor import Tensor

INPUTS, OUTPUTS = 2048, 6144

pytestmark = pytest.mark.slow


def row_cycles(kernel, weights, **options):
    """The cycles of one row times `weights`, which are whole numbers, so every form is exact."""
    x, y = Tensor.planar("x", 5, (1, INPUTS, 1, 1)), Tensor.planar("y", 4, (1, OUTPUTS, 1, 1))
    task = NeuralTask(
        source=Operand.of(x),
        result=Operand.of(y),
        input=Shape(INPUTS, 1, 1),
        output=Shape(OUTPUTS, 1, 1),
        kernel=kernel,
        **options,
    )
    program = assemble([stage(task, 0, Config().l2_bytes)], inputs=(x,), outputs=(y,))
    row = np.random.default_rng(1).integers(-1, 2, INPUTS).astype(np.float32)
    with Model(program, "native") as model:
        outcome = model.run([row.reshape(x.shape)])
    np.testing.assert_array_equal(outcome.outputs["y"].ravel(), weights.reshape(OUTPUTS, -1) @ row)
    return outcome.report.cycles


def test_one_row_speeds_up_as_its_weights_shrink():
    indices = np.random.default_rng(0).integers(16, size=(OUTPUTS, INPUTS, 1, 1), dtype=np.uint8)
    palette = np.arange(-8, 8, dtype=np.float16)
    weights = indices.view(np.int8) - 8
    fp16 = row_cycles(pack_kernel(palette[indices], block_channels=8), weights)
    int8 = row_cycles(
        pack_kernel(weights, scales=np.ones(OUTPUTS), block_channels=8),
        weights,
        binary_point=BinaryPoint.INTEGER_KERNEL,
    )
    nibbles = row_cycles(pack_kernel(indices, palette=palette, block_channels=8), weights)
    assert fp16 / int8 >= 1.7
    assert fp16 / nibbles >= 3
    assert (fp16, int8, nibbles) == (1_117_206, 562_757, 284_822)


def test_a_transpose_runs_at_the_rate_of_the_result_bus(corpus):
    case = corpus.cases["transpose_375x1024"]
    with Model(case.program, "native") as model:
        outcome = model.run(case.inputs())
    assert case.misses(outcome.buffers) == []
    assert outcome.report.cycles == 60_227
    assert outcome.report.dram_write_bytes <= 1.1 * 2 * 375 * 1024
