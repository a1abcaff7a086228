"""Every form of kernel, packed and then read back by the reference, against plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anesim.sim import Model
from anesim.toolchain.builder import Conv, build_program
from anesim.toolchain.formats.kernel import pack_kernel
from anesim.toolchain.formats.program import Program
from anesim.toolchain.formats.tensor import Tensor


def run(kernel, x, channels, **fields):
    """`x[channel, 1, column]` through a 1×1 convolution that reads `kernel`."""
    plain = build_program(x.shape, [Conv(np.ones((channels, len(x))))])
    (task,), (oy, ox) = plain.tasks(), kernel.phases
    y = Tensor.planar("y", plain.outputs[0].bar, (1, channels, oy, x.shape[2] * ox))
    task.update(kernel.fields() | {f"NE.MACCfg.{name}": value for name, value in fields.items()})
    task["TileDMADst.PlaneStride.Stride"], task["TileDMADst.RowStride.Stride"] = y.strides[1:3]
    for core, (offset, size) in enumerate(kernel.spans):
        task[f"KernelDMASrc.CoeffDMAConfig[{core}].En"] = 1
        task[f"KernelDMASrc.CoeffBaseAddr[{core}].Addr"] = offset
        task[f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"] = size
    program = Program.from_tasks([task], kernel=kernel.data, inputs=plain.inputs)
    return Model(replace(program, outputs=(y,)), "reference").predict([x])[0][0]


@settings(max_examples=40)
@given(
    channels=st.integers(1, 23),
    phases=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    entries=st.sampled_from([0, 2, 16, 200]),
    dtype=st.sampled_from([np.float16, np.int8]),
    options=st.fixed_dictionaries(
        {
            "sparse": st.booleans(),
            "small_source": st.booleans(),
            "cores": st.sampled_from([1, 4]),
            "block_channels": st.sampled_from([1, 4]),
        }
    ),
)
def test_each_form_computes_the_same_sums(channels, phases, entries, dtype, options):
    random, shape = np.random.default_rng(channels), (channels, *phases, 7, 1, 1)
    x = random.integers(-4, 5, (7, 1, 3))
    bias, scales = random.integers(-9, 9, shape[:3]), 2.0 ** random.integers(-3, 3, shape[:3])
    weights = stored = random.integers(-2, 3, shape).astype(dtype)
    palette = random.integers(-2, 3, entries).astype(dtype) if entries else None
    if entries:
        weights = palette[stored := random.integers(0, entries, shape)]
    kernel = pack_kernel(stored, bias, scales=scales, palette=palette, **options)
    sums = (weights[..., 0, 0] @ x[:, 0] + bias[..., None]) * scales[..., None]
    got = run(kernel, x, channels, BinaryPoint=0 if dtype is np.int8 else 28)
    np.testing.assert_array_equal(got, sums.swapaxes(2, 3).reshape(got.shape))


@pytest.mark.parametrize(("sparse", "at_zero"), [(False, np.inf), (True, 0)])
def test_integer_weights_overflow_from_4096_up_whatever_the_scale(sparse, at_zero):
    weights = np.array([100, -1, 0], np.int8).reshape(3, 1, 1, 1)
    kernel = pack_kernel(weights, scales=np.full(3, 2.0**-10), sparse=sparse)
    got = run(kernel, np.array([[[4094, 4096]]]), 3, BinaryPoint=0)[:, 0]
    finite = np.float16(np.array([100, -1, 0]) * 4094 / 1024)
    np.testing.assert_array_equal(got, np.column_stack([finite, [np.inf, -np.inf, at_zero]]))
