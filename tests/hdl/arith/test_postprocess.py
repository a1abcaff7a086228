import numpy as np
import pytest
from numpy.testing import assert_array_equal

from anesim.hdl.arith.lut import Mode
from anesim.hdl.arith.postprocess import PostProcessor, PostSetup, SumKind
from anesim.hdl.config import Config
from anesim.hdl.fp16 import ONE
from anesim.hdl.registers import Format, NonlinearMode
from anesim.sim.reference.fp16 import decode, encode
from anesim.sim.reference.post import post_process
from anesim.sim.system.engines import open_engine

WIDTH = 16
CONFIG = Config()
BITS, UNIT = CONFIG.sum_bits, 1 << CONFIG.sum_fraction_bits
TOP = 1 << BITS - 1
LIMITS = {Format.INT8: (-128, 127), Format.UINT8: (0, 255), Format.FP16: None}


@pytest.fixture(scope="module")
def engine():
    with open_engine("native", lambda: PostProcessor(WIDTH, CONFIG)) as engine:
        yield engine


def process(engine, beats, sums, overflows, *, scale=ONE, channel_scales=None, **setup):
    setup = PostSetup.const({"out_format": Format.FP16, **setup}).as_bits()
    engine.set("setup", setup | scale << PostSetup.as_shape()["scale"].offset)
    inputs = {
        "sums": [beats.pack(beat, BITS) for beat in sums],
        "overflows": [beats.pack(beat, 1) for beat in overflows],
        "channel_scale": [0] * len(sums) if channel_scales is None else channel_scales,
    }
    results = beats.run(engine, inputs, "results", latency=PostProcessor.latency(False))
    return beats.unpack(results, 16, WIDTH)


def accumulators(stimulus, source, shape):
    """Sums, their flags, and the numbers that they stand for."""
    rng = stimulus.rng
    if source in (SumKind.FLOAT, SumKind.BYTE):
        words = stimulus.words(*shape)
        byte = (words & 0xFF) * np.where(words >> 15, -1, 1)
        return words, np.zeros(shape, int), decode(words) if source == SumKind.FLOAT else byte
    # Few significant bits make ties, and one less than those makes near misses.
    sums = rng.integers(-TOP, TOP, shape) & (-1 << rng.integers(BITS, size=shape))
    sums = np.maximum((sums >> rng.integers(BITS, size=shape)) - rng.integers(2, size=shape), -TOP)
    overflows = rng.random(shape) < 0.05
    sums = np.where(overflows, np.where(sums < 0, -TOP, TOP - 1), sums)
    lsbs = np.where(overflows, np.sign(sums) * 2 * TOP, sums)
    return sums, overflows, lsbs / (UNIT if source == SumKind.FIXED else 1)


@pytest.mark.parametrize("format", Format, ids=lambda format: format.name)
@pytest.mark.parametrize("nonlinear", NonlinearMode, ids=lambda mode: mode.name)
@pytest.mark.parametrize("source", SumKind, ids=lambda kind: kind.name)
def test_matches_the_reference(engine, beats, stimulus, source, nonlinear, format):
    rng = stimulus.rng
    for trial in range(20):
        scale = stimulus.word() if trial else ONE
        shift = int(rng.integers(32)) if trial % 3 == 2 else 0
        table = stimulus.table(rng.choice(list(Mode)))
        sums, overflows, values = accumulators(stimulus, source, (12, WIDTH))
        expected = post_process(
            values,
            scale=decode(scale),
            shift=shift,
            relu=nonlinear == NonlinearMode.RELU,
            table=table if nonlinear == NonlinearMode.TABLE else None,
            limits=LIMITS[format],
        )
        engine.set("table", beats.pack(table, 16))
        setup = {
            "source": source,
            "nonlinear": nonlinear,
            "out_format": format,
            "right_shift": shift,
        }
        assert_array_equal(
            process(engine, beats, sums, overflows, scale=scale, **setup),
            encode(expected) if format == Format.FP16 else expected.astype(int) & 0xFF,
            f"scale {scale:#x}, shift {shift}",
        )


@pytest.mark.parametrize("integer_kernel", [0, 1])
def test_a_channels_scale_joins_the_one_rounding(engine, beats, stimulus, integer_kernel):
    extra = {"per_channel": 1, "integer_kernel": integer_kernel}
    for _ in range(20):
        sums, overflows, values = accumulators(stimulus, SumKind.FIXED, (12, WIDTH))
        values = np.where(overflows & bool(integer_kernel), values * 2.0**100, values)
        scale, scales = stimulus.word(), stimulus.words(12)
        exact = values * 64**integer_kernel * decode(scales)[:, None] * decode(scale)
        options = {"scale": scale, "channel_scales": scales, **extra}
        assert_array_equal(process(engine, beats, sums, overflows, **options), encode(exact))


def test_an_overflow_can_outweigh_every_scale_but_zero(engine, beats):
    options = {"per_channel": 1, "integer_kernel": 1, "channel_scales": [1, 0]}
    sums, overflows = [[TOP - 1, -TOP, TOP - 1]] * 2, [[1, 1, 0]] * 2
    results = process(engine, beats, sums, overflows, scale=1, right_shift=31, **options)
    assert_array_equal(results[:, :3], [[0x7C00, 0xFC00, 0], [0, 0, 0]])


def test_read_out_as_observed_on_silicon(engine, beats):
    rows = [
        (0x7FF00000, 0, 0x77FF),
        (0x7FFFFFFF, 1, 0x7C00),
        (0x80000000, 0, 0xF800),  # the same bits as the next row: only the flag makes it infinite
        (0x80000000, 1, 0xFC00),
        (2049 << 16, 0, 0x6801),  # a tie goes away from zero, to 2050
        (1, 0, 0x0100),  # a subnormal is kept
    ]
    sums, overflows, expected = zip(*rows, strict=True)
    results = process(engine, beats, [sums], [overflows], source=SumKind.FIXED)
    assert_array_equal(results[0, : len(rows)], expected)


def test_an_integer_is_rounded_only_once(engine, beats):
    just_below_a_tie = (100 << 16) + 0x7FFF  # FP16 would round it up to 100.5
    sums = [[just_below_a_tie, just_below_a_tie + 1]]
    results = process(engine, beats, sums, [[0]], source=SumKind.FIXED, out_format=Format.INT8)
    assert_array_equal(results[0, :2], [100, 101])


def test_reports_an_unknown_table(engine):
    for mode, known in (Mode.EXP2, 1), (8, 0):
        engine.set("table", mode << 16 * 42)
        assert engine.get("table_ok") == known
