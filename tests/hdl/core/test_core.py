"""One core, from a packed stream and operand vectors to its drained results."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from anesim.hdl.config import Config
from anesim.hdl.core.commands import Seek, Term
from anesim.hdl.core.core import Core
from anesim.hdl.fp16 import ONE
from anesim.hdl.registers import Format
from anesim.testbench import Source
from anesim.toolchain.formats.kernel import pack_kernel

pytestmark = pytest.mark.slow

CONFIG = Config(lanes=8, kmem_bytes=1 << 10)
CHANNELS, TERMS = 8, 12
RANDOM = np.random.default_rng(0)
INDICES = RANDOM.integers(4, size=(CHANNELS, TERMS, 1, 1))
PALETTE = np.float16([0, 3, -2, 0.5])
WEIGHTS = PALETTE[INDICES]
X = RANDOM.integers(-9, 10, (TERMS, CONFIG.lanes)).astype(np.float16)
BIAS, SCALES = RANDOM.integers(1, 5, (2, CHANNELS)).astype(np.float16)
PRODUCT = WEIGHTS.reshape(CHANNELS, TERMS) @ X
BLOCK = partial(Core, CONFIG)


@pytest.fixture
def open_core(reuse_bench, configure):
    def open_one(weights, *, slices=1, **packing):
        bench = reuse_bench(BLOCK)
        kernel = pack_kernel(weights, cores=1, block_channels=CHANNELS, **packing)
        setup = {
            "post": {"scale": ONE, "out_format": Format.FP16, "per_channel": kernel.has_scales},
            "kernel_format": kernel.format,
            "sparse": kernel.sparse,
            "slot_rounding": 1,
            "palettised": kernel.palette_bits > 0,
            "index_bits_log2": 2,
            "slices_log2": slices.bit_length() - 1,
            "pass_channels": CHANNELS,
        }
        lines = len(kernel.data) // 64
        configure(bench, setup=setup, channels=CHANNELS, kernel={"window": {"lines": lines}})
        for line in range(lines):
            data = int.from_bytes(kernel.data[64 * line :][:64], "little")
            configure(bench, kernel={"fill": 1, "data": data, "window": {"stop": line}})
            bench.run(bench.tick())
        configure(bench, kernel={"fill": 0, "window": {"stop": lines}})
        return bench

    return open_one


async def send_pass(bench, x, openers=(), seek=Seek.NEXT_GROUP):
    terms = [(term, np.ones(CONFIG.lanes, np.float16)) for term in openers]
    terms += [(Term.TAP, row) for row in x]
    await Source(bench, bench.dut.operand).send_all(
        {f"vector.elements.{lane}": value for lane, value in enumerate(row)}
        | {"vector.occupied": (1 << CONFIG.lanes) - 1}
        | {"tag.term": term, "tag.seek": seek, "tag.closes": index == len(terms) - 1}
        for index, (term, row) in enumerate(terms)
    )


async def drain(bench, slices=1):
    """The oldest finished pass, by channel and pixel. A beat is one lane."""
    dut, results, pixels = bench.dut.drain, [], CONFIG.lanes // slices
    await bench.until(dut.finished)
    commands = [
        (*divmod(channel, slices), pixel) for channel in range(CHANNELS) for pixel in range(pixels)
    ]
    while len(results) < CHANNELS * pixels:
        dut.valid.value = bool(commands)
        if commands:
            accumulator, piece, pixel = commands.pop(0)
            command = dut.command
            command.accumulator.value, command.slice.value = accumulator, piece
            command.lane.value, command.count.value = piece * pixels + pixel, 1
            command.switches.value, command.closes.value = pixel == 0, not commands
        await bench.tick()
        results += [dut.results[0].value] * dut.done.value
    return np.array(results, np.uint16).view(np.float16).reshape(CHANNELS, pixels)


@pytest.mark.parametrize("slices", [1, 2, 4])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("palette", [None, PALETTE], ids=["plain", "palette"])
def test_scaled_and_biased_sums(open_core, palette, sparse, slices):
    weights = WEIGHTS if palette is None else INDICES
    packing = {"palette": palette, "sparse": sparse, "bias": BIAS, "scales": SCALES}
    bench, pixels = open_core(weights, slices=slices, **packing), CONFIG.lanes // slices
    bench.run(send_pass(bench, np.tile(X[:, :pixels], slices), [Term.SCALE, Term.BIAS]))
    expected = (PRODUCT + BIAS[:, None]) * SCALES[:, None]
    assert_array_equal(bench.run(drain(bench, slices)), expected[:, :pixels])


@pytest.mark.parametrize(
    ("sparse", "slices", "steps"),
    [(False, 1, WEIGHTS.size), (False, 4, WEIGHTS.size // 4), (True, 1, np.count_nonzero(WEIGHTS))],
)
def test_a_pass_takes_one_cycle_for_each_step(open_core, sparse, slices, steps):
    bench = open_core(WEIGHTS, sparse=sparse, slices=slices)
    start = bench.cycle
    bench.run(bench.gather(send_pass(bench, X), bench.until(bench.dut.drain.finished)))
    assert bench.cycle - start == steps + 4 + sparse


def test_two_passes_finish_undrained_and_a_third_waits_for_a_bank(open_core):
    bench = open_core(WEIGHTS)

    async def send_three():
        for factor in 1, 2, 4:
            await send_pass(bench, factor * X, seek=Seek.SAME_BLOCK)

    sending = bench.start(send_three(), background=True)
    bench.run(bench.tick(4 * WEIGHTS.size))
    assert not sending.done
    for factor in 1, 2, 4:
        assert_array_equal(bench.run(drain(bench)), factor * PRODUCT)
