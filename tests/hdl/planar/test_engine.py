"""The planar engine, with its walker and its window maximum, on tensors that lie in L2."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from anesim.hdl.arith.planar_alu import Operation
from anesim.hdl.config import GRANULE_BYTES, Config
from anesim.hdl.fp16 import ONE
from anesim.hdl.planar.engine import PlanarEngine
from anesim.hdl.registers import Format, PaddingMode
from anesim.testbench import Monitor, Sink

pytestmark = pytest.mark.slow

CONFIG = Config(lanes=32)
SHAPE = CHANNELS, HEIGHT, WIDTH = 3, 4, 11
A, B = np.random.default_rng(0).integers(-9, 10, (2, *SHAPE)).astype(np.float16)
FP32_ONE = 0x3F800000
BLOCK = partial(PlanarEngine, CONFIG)


def in_granules(tensor):
    """Each row of L2 starts on a granule."""
    padding = -tensor.shape[-1] % (GRANULE_BYTES // tensor.itemsize)
    return np.pad(tensor, [(0, 0)] * (tensor.ndim - 1) + [(0, padding)])


@pytest.fixture
def run(reuse_bench, configure, serve_l2):
    def run(tensors, *, output=SHAPE, alu=None, task=None, sweep=None, sources=({}, {}), pause=0.3):
        """The results by channel, row and column, and the cycles in which beats left."""
        bench = reuse_bench(BLOCK)
        for index, (tensor, more) in enumerate(zip(tensors, sources, strict=False)):
            source = dict(zip(("channels", "height", "width"), tensor.shape[-3:], strict=True))
            tensor = in_granules(tensor)
            axes = zip(("row", "channel", "depth"), tensor.strides[-2::-1], strict=False)
            source |= {"l2": dict(axes), "element": Format.FP16}
            configure(bench, sources={str(index): source | more})
            serve_l2(bench, bench.dut.l2[index], tensor.tobytes().ljust(2048))
        loops = {"groups": 1, "planes": 1, "depth": 1, "strip_width": 8}
        loops |= {"y": {"output": output[1], "kernel": 1}, "x": {"output": output[2], "kernel": 1}}
        configure(bench, sweep=loops, task={"channels": output[0], "has_source2": len(tensors) > 1})
        configure(bench, task={"alu": {"pre_scale": ONE, "scale": ONE, **(alu or {})}})
        configure(bench, sweep=sweep or {}, task=task or {}, run=1)

        beats, results = Monitor(bench, bench.dut.o).transfers, np.full(output, np.nan, np.float16)
        bench.start(Sink(bench, bench.dut.o, pause=pause).receive_many(1000), background=True)
        bench.run(bench.until(lambda: beats and beats[-1].payload["tag.last"]))
        for _, beat in beats:
            row = results.view(np.uint16)[beat["tag.channel"], beat["tag.y"], beat["tag.x"] :]
            row[: beat["tag.count"]] = [beat[f"answer.{n}"] for n in range(beat["tag.count"])]
        return results, [beat.cycle for beat in beats]

    return run


def test_two_sources_at_one_beat_a_cycle(run):
    results, cycles = run([A, B], alu={"operation": Operation.MULTIPLY}, pause=0)
    assert_array_equal(results, A * B)
    assert len(cycles) == CHANNELS * HEIGHT * 3
    assert cycles[-1] - cycles[0] <= len(cycles)


def test_bytes_and_a_transposed_source(run):
    results, _ = run(
        [A.astype(np.int8), B.transpose(2, 1, 0).copy()],
        alu={"operation": Operation.ADD},
        task={"one_by_one": 1},
        sources=({"element": Format.INT8}, {"transposed": 1}),
    )
    assert_array_equal(results, A + B)


def test_a_channels_bias_goes_ahead_of_its_scale(run):
    pairs = B[:, :2, :1].copy()
    results, _ = run(
        [A, pairs],
        alu={"operation": Operation.SCALE_BIAS},
        task={"negates_bias": 1},
        sources=({}, {"splat": 1}),
    )
    assert_array_equal(results, (A - pairs[:, :1]) * pairs[:, 1:])


def test_pooling_ignores_its_padding(run):
    window = {"kernel": 3, "pad": 1, "stride2": 1}
    results, _ = run(
        [A - 20],
        output=(CHANNELS, 2, 6),
        task={"pools": 1},
        sweep={"x": window, "y": window},
        sources=({"padding": PaddingMode.NEUTRAL},),
    )
    padded = np.pad(A - 20, [(0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2]
    assert_array_equal(results, windows.max(axis=(3, 4)))


@pytest.mark.parametrize(("maximum", "fold"), [(0, np.sum), (1, np.max)])
def test_a_reduction_covers_strips_rows_and_depth(run, maximum, fold):
    tensor = np.stack([A, B])
    task = {"reduces": 1, "channels": 1, "maximum": maximum, "final_scale": FP32_ONE}
    results, cycles = run([tensor], task=task, sweep={"planes": CHANNELS, "depth": 2})
    assert_array_equal(results[:, 0, 0], fold(tensor, axis=(0, 2, 3)))
    assert len(cycles) == CHANNELS


def test_a_pool_reads_each_row_of_a_window_once(run):
    sweep = {"x": {"kernel": 3}, "y": {"kernel": 2}}
    results, cycles = run([A], output=(CHANNELS, 3, 8), task={"pools": 1}, sweep=sweep, pause=0)
    windows = sliding_window_view(A, (2, 3), axis=(1, 2))[:, :, :8]
    assert_array_equal(results, windows.max(axis=(3, 4)))
    assert set(np.diff(cycles)) == {2}
