from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from anesim.hdl.config import Config
from anesim.hdl.core.lane import MacLane
from anesim.hdl.fp16 import INTEGER_EXPONENT
from anesim.sim.reference.fp16 import decode, encode
from anesim.sim.reference.mac import dot
from anesim.sim.system.engines import open_engine

LOWEST, HIGHEST = -(2**31), 2**31 - 1
LANES = {
    "m1": Config(),
    "Q24.24 in 4 stages": Config(sum_integer_bits=24, sum_fraction_bits=24, lane_stages=4),
    "Q16.17 in 2 stages": Config(sum_fraction_bits=17, lane_stages=2),
    "Q21.16 in 3 stages": Config(sum_integer_bits=21, lane_stages=3),
}
CORNERS = [0x0000, 0x0001, 0x03FF, 0x0400, 0x3800, 0x3C00, 0x3FFF, 0x7800, 0x7BFF, 0x7C00, 0x7E01]


class Bench:
    def __init__(self, engine, config):
        self.engine, self.config = engine, config
        self.mode, self.vanished = {}, 0

    def tick(self):
        self.engine.step()
        self.vanished += self.engine.get("vanished")

    def step(self, x, weight, **fields):
        self.engine.set("x", int(x))
        for name, value in {"enable": 1, "weight": weight, **self.mode, **fields}.items():
            self.engine.set(f"step.{name}", int(value))
        self.tick()
        self.engine.set("step", 0)

    def expected(self, value):
        """The reference counts a flagged sum as the whole range; the lane saturates it."""
        lsbs, top = value * 2**self.config.sum_fraction_bits, 2 ** (self.config.sum_bits - 1)
        return int(np.clip(lsbs, -top, top - 1)), int(abs(lsbs) == 2 * top)

    def read(self, index=0):
        """At the first moment at which the last step has arrived."""
        for _ in range(self.config.lane_stages - 1):
            self.tick()
        self.engine.set("read", 1)
        self.engine.set("read_index", index)
        self.tick()
        self.engine.set("read", 0)
        return self.engine.get("sum"), self.engine.get("overflow")

    def dot(self, xs, weights):
        for term, (x, weight) in enumerate(zip(encode(xs), encode(weights), strict=True)):
            self.step(x, weight, clear=term == 0)
        return self.read()


@pytest.fixture(scope="module")
def lane():
    with open_engine("native", MacLane) as engine:
        yield Bench(engine, Config())


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name != "m1")) for name in LANES],
)
def any_lane(request):
    config = LANES[request.param]
    with open_engine("native", partial(MacLane, config)) as engine:
        yield Bench(engine, config)


def words(rng, count, exponents):
    """Words with exponent fields in a range, and fractions short enough to make ties."""
    fractions = rng.integers(1024, size=count) & (-1 << rng.choice([0, 0, 5, 8, 10], count))
    magnitudes = rng.integers(*exponents, count) << 10 | fractions
    magnitudes = np.where(rng.random(count) < 0.05, rng.choice(CORNERS, count), magnitudes)
    return magnitudes | rng.integers(2, size=count) << 15


def byte(value):
    return abs(int(value)) | int(value < 0) << 15


@pytest.mark.parametrize("terms", [1, 12])
@pytest.mark.parametrize("exponents", [(0, 32), (0, 14), (10, 20), (19, 24)], ids=str)
def test_eight_interleaved_sums_match_the_reference(any_lane, exponents, terms):
    lane, rng = any_lane, np.random.default_rng(terms)
    for _ in range(600 // terms):
        xs = words(rng, terms, exponents)
        weights = words(rng, 8 * terms, exponents).reshape(8, terms)
        start, lane.vanished = lane.engine.cycle, 0
        for term, index in np.ndindex(terms, 8):
            lane.step(xs[term], weights[index, term], index=index, clear=term == 0)
        assert lane.engine.cycle - start == weights.size
        expected = dot(decode(weights), decode(xs)[:, None], config=lane.config)
        assert [lane.read(i) for i in range(8)] == [lane.expected(v) for (v,) in expected.values]
        assert lane.vanished == expected.vanished


def test_one_sum_takes_a_term_in_every_cycle(any_lane):
    assert any_lane.dot(range(20), [0.5] * 20) == any_lane.expected(95)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (127.9375, (0x7FF00000, 0)),
        (128, (HIGHEST, 1)),
        (-128, (LOWEST, 0)),
        (-128.125, (LOWEST, 1)),
    ],
)
def test_saturation_as_observed_on_silicon(lane, value, expected):
    assert lane.dot([value] * 256, [1] * 256) == expected


@pytest.mark.parametrize(("sign", "limit"), [(1, HIGHEST), (-1, LOWEST)])
def test_the_first_overflow_sticks_until_a_clear(lane, sign, limit):
    assert lane.dot([20000] * 8, [sign] * 2 + [-sign] * 6) == (limit, 1)
    assert lane.dot([1], [1]) == (65536, 0)


def test_a_product_too_large_overflows_even_if_the_sum_would_fit(lane):
    assert lane.dot([-30000, 32768], [1, 1]) == (HIGHEST, 1)
    assert lane.dot([30000, -32768], [1, 1]) == (-2768 << 16, 0)


def test_a_product_is_dropped_by_its_exponents_not_its_size(lane):
    assert lane.dot([1.999 * 2.0**-8], [1.999 * 2.0**-9]) == (0, 0)  # nearly two LSBs
    assert lane.dot([2.0**-8], [2.0**-8]) == (1, 0)


def test_a_product_ties_away_from_zero(lane):
    assert lane.dot([2.5 * 2.0**-8], [2.0**-8]) == (3, 0)
    assert lane.dot([-2.5 * 2.0**-8], [2.0**-8]) == (-3, 0)


def test_two_integer_products_a_cycle(any_lane):
    lane, rng = any_lane, np.random.default_rng(8)
    gain = 2 * INTEGER_EXPONENT - lane.config.sum_fraction_bits  # the accumulator's LSB is 1
    for index in 0, 2, 4, 6:
        xs = np.r_[-128, 255, rng.integers(-128, 256, 100)]
        weights = np.c_[[255, -128], [255, -128], rng.integers(-128, 256, (2, 100))]
        for term, (x, first, second) in enumerate(zip(xs, *weights, strict=True)):
            pair = {"pair": 1, "pair_clear": term == 0, "pair_weight": byte(second)}
            lane.step(byte(x), byte(first), index=index, clear=term == 0, gain=gain, **pair)
        assert [lane.read(index), lane.read(index + 1)] == [(total, 0) for total in weights @ xs]


def test_an_integer_times_a_float_counts_as_a_float(lane):
    rng = np.random.default_rng(9)
    xs, weights = rng.integers(-128, 256, 300), words(rng, 300, (0, 24))
    for x, weight in zip(xs, weights, strict=True):
        lane.step(byte(x), weight, clear=1, gain=INTEGER_EXPONENT)
        expected = dot([[decode(weight)]], [[x]]).values.item()
        assert lane.read() == lane.expected(expected), (x, hex(weight))


def test_bypass_keeps_every_bit(lane):
    inputs = [*CORNERS, 0x8000, 0xFFFF]
    results, lane.vanished = [], 0
    for x in inputs:
        lane.step(x, 0x0001, clear=1, bypass=1)
        results.append(lane.read())
    assert_array_equal(results, [(x, 0) for x in inputs])
    assert not lane.vanished


def test_a_sum_that_was_read_holds_while_the_next_builds(lane):
    assert lane.dot([2], [3]) == (6 << 16, 0)
    lane.step(*encode([1, 1]), clear=1)
    assert lane.engine.get("sum") == 6 << 16


@pytest.fixture
def switch(lane):
    """Sets the lane's mode for one test."""
    yield lambda **mode: lane.mode.update(mode)
    lane.mode.clear()


def test_a_sliced_lane_takes_its_own_weight_or_idles(lane, switch):
    switch(sliced=1, short_shifter=1)
    x, ignored = encode([3, 7])
    for part, value in {"sign": 1, "exponent": 17, "significand": 5 << 8}.items():
        lane.engine.set(f"own.{part}", value)
    lane.step(x, ignored, clear=1)
    lane.engine.set("own.significand", 0)
    lane.engine.set("own.idle", 1)
    lane.step(0x7C00, ignored, gain=40)
    assert lane.read() == (-15 << 16, 0)
    lane.step(x, ignored, clear=1)
    assert lane.read() == (0, 0)


def test_a_lane_without_an_output_sits_out_sliced_steps_only(lane, switch):
    x, weight = encode([3, 7])
    lane.engine.set("occupied", 0)
    lane.step(x, weight, clear=1)
    switch(sliced=1)
    lane.step(x, weight, clear=1)
    lane.engine.set("occupied", 1)
    assert lane.read() == (21 << 16, 0)


def test_a_maximum_orders_words_as_numbers(lane, switch):
    switch(maximum=1)
    rng = np.random.default_rng(3)
    for _ in range(300):
        xs = words(rng, 3, (0, 32))
        for term, x in enumerate(xs):
            lane.step(x, 0x7BFF, clear=term == 0, bypass=1)
        word, overflow = lane.read()
        assert (decode(word), overflow) == (decode(xs).max(), 0)


@pytest.mark.parametrize(
    ("x", "weight", "expected"),
    [
        (4094, -128, (4094 * -128 << 10, 0)),
        (4096, 1, (HIGHEST, 1)),
        (4096, -1, (LOWEST, 1)),
        (-4096, 0, (LOWEST, 1)),
    ],
)
def test_the_short_shifter_overflows_from_4096(lane, switch, x, weight, expected):
    switch(short_shifter=1)
    lane.step(encode(x), byte(weight), clear=1, gain=INTEGER_EXPONENT - 6)
    assert lane.read() == expected


def test_two_banks_keep_their_sums_apart():
    with open_engine("native", MacLane) as engine:
        lane = Bench(engine, Config())
        for row in range(16):
            lane.step(*encode([row, 1]), bank=row // 8, index=row % 8, clear=1)
        for row in range(16):
            engine.set("read_bank", row // 8)
            assert lane.read(row % 8) == (row << 16, 0)
