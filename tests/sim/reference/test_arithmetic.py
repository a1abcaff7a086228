"""The reference's fast floating-point routes against slow exact ones, and against known values."""

import math
from fractions import Fraction

import numpy as np
import pytest

from anesim.sim.reference import fp16, mac, planar, post, table
from anesim.testbench.silicon.rig import table_words
from anesim.toolchain.formats import tables


def unpack(bits):
    """Sign, significand and exponent. Infinity is 65536, and NaN is +infinity."""
    sign, power, fraction = -1 if bits >> 15 else 1, bits >> 10 & 31, bits & 1023
    if power == 31:
        return 1 if fraction else sign, 1024, 16
    return sign, fraction + 1024 * (power > 0), max(power, 1) - 15


def lane(weights, inputs):
    """One sum in LSBs, and how many of its products vanished, in integers alone."""
    total = flag = vanished = 0
    for (sa, ma, ea), (sb, mb, eb) in zip(map(unpack, weights), map(unpack, inputs), strict=True):
        size = math.floor(ma * mb * Fraction(2) ** (ea + eb - 4) + Fraction(1, 2))
        product = sa * sb * size * (ea + eb >= -16)
        vanished += ma * mb != 0 and product == 0
        total += product
        if not flag and not (-(2**31) <= product < 2**31 and -(2**31) <= total < 2**31):
            flag = sa * sb
    return flag * 2**32 if flag else total, vanished


def truncated(value, bits=24):
    place = Fraction(2) ** (math.frexp(value)[1] - bits)
    place /= 2 if abs(value) < place * 2 ** (bits - 1) else 1
    return math.trunc(value / place) * place


@pytest.mark.parametrize("shape", [(5, 24, 9), (9, 24, 2)])
@pytest.mark.parametrize("fraction_mask", [0x3FF, 0x300])  # few bits make many ties
@pytest.mark.parametrize("exponents", [(0, 12), (4, 17), (12, 21), (18, 24), (0, 32)])
def test_dot_follows_the_lane_rule(shape, fraction_mask, exponents):
    random, (outputs, terms, pixels) = np.random.default_rng(0), shape
    weights, inputs = (
        random.integers(0, 1 << 16, size) & (0x8000 | fraction_mask)
        | random.integers(*exponents, size) << 10
        for size in ((outputs, terms), (terms, pixels))
    )
    exact = np.array([[lane(w, x) for x in inputs.T.tolist()] for w in weights.tolist()])
    sums = mac.dot(fp16.decode(weights), fp16.decode(inputs))
    np.testing.assert_array_equal(sums.values * 65536, exact[..., 0])
    assert sums.saturated == np.count_nonzero(abs(exact[..., 0]) == 2**32)
    assert sums.vanished == exact[..., 1].sum()


@pytest.mark.parametrize("shape", [(130, 140, 40), (9, 30, 1100)])
@pytest.mark.parametrize("fraction_mask", [0x3FF, 0x300])
@pytest.mark.parametrize("exponents", [(0, 12), (4, 17), (12, 20), (18, 24)])
def test_a_long_matrix_sums_like_each_of_its_rows(shape, fraction_mask, exponents):
    """The two take different routes, and the first relies on the order of NumPy's additions."""
    random, (outputs, terms, pixels) = np.random.default_rng(0), shape
    weights, inputs = (
        fp16.decode(
            random.integers(0, 1 << 16, size) & (0x8000 | fraction_mask)
            | random.integers(*exponents, size) << 10
        )
        for size in ((outputs, terms), (terms, pixels))
    )
    whole, rows = mac.dot(weights, inputs), [mac.dot(row[None], inputs) for row in weights]
    np.testing.assert_array_equal(whole.values, np.concatenate([row.values for row in rows]))
    assert whole.vanished == sum(row.vanished for row in rows)


@pytest.mark.parametrize(
    ("inputs", "weight", "result"),
    [
        ([0x1FFF], 0x1FFF, 0x0400),  # the smallest exponent sum that is kept
        ([0x1FFF], 0x1BFF, 0x0000),  # dropped, though worth almost two LSBs
        ([0x9E00], 0x1C00, 0x8200),  # a product's tie goes away from zero
        ([0x0080], 0x3C00, 0x0100),
        ([0x007F], 0x3C00, 0x0000),
        ([0xE800, 0xBC00], 0x3C00, 0xE801),  # so does the read-out's
        ([0x77FF, 0x4B80], 0x3C00, 0x7800),  # in range, and rounds up to a finite 32768
        ([0x7753, 0xF753, 0x7753], 0x3C00, 0x7753),
        ([0x7753, 0x7753, 0xF753], 0x3C00, 0x7C00),  # the same terms overflow in this order
        ([0xF753, 0x7800], 0x3C00, 0x7C00),  # one product overflows, though the sum would not
    ],
)
def test_corners_of_the_lane(inputs, weight, result):
    sums = mac.dot(fp16.decode([[weight] * len(inputs)]), fp16.decode(inputs)[:, None])
    assert fp16.encode(sums.values).item() == result


def test_integer_sums_are_exact_across_blocks():
    random = np.random.default_rng(0)
    weights, inputs = random.integers(-128, 128, (70, 40)), random.integers(0, 256, (40, 1100))
    np.testing.assert_array_equal(mac.dot(weights, inputs, integer=True).values, weights @ inputs)


def test_every_fp16_tie_goes_away_from_zero():
    bits = np.arange(0x7C00)
    ties = (fp16.decode(bits) + fp16.decode(bits + 1)) / 2
    np.testing.assert_array_equal(fp16.encode(ties), bits + 1)
    np.testing.assert_array_equal(fp16.encode(-ties), bits + 1 | 0x8000)
    np.testing.assert_array_equal(fp16.encode(np.nextafter(ties, 0)), bits)
    assert fp16.encode(-1e-9) == 0


def test_an_integer_result_is_rounded_once_and_clamped():
    sums = [-1000, -5, 4.9999, 5, 1000]
    assert post.post_process(sums, shift=1, limits=(-128, 127)).tolist() == [-128, -3, 2, 3, 127]


def test_planar_steps_truncate_the_exact_result():
    random = np.random.default_rng(0)
    a, b = np.ldexp(random.integers(-(2**24), 2**24, (2, 500)), random.integers(-60, 20, (2, 500)))
    for x, y, total, product in zip(a, b, planar.add(a, b), planar.multiply(a, b), strict=True):
        assert total == truncated(Fraction(x) + Fraction(y))
        assert product == truncated(Fraction(x) * Fraction(y))
    assert planar.add(2.0**30, -(2.0**-48)) == 2**30 - 64


def test_a_reduction_loses_nothing_to_large_terms():
    rows = [[2.0**40, 2.0**-20, -(2.0**40), 2.0**-31], [1, 1, 1, 1], [0, 0, 0, 0]]
    one = 0x3F800000
    assert planar.reduce_rows(rows, final_scale=one).tolist() == [2.0**-20, 4, 0]
    assert planar.reduce_rows(rows, final_scale=one, reciprocal=True).tolist() == [
        65536,
        0.25,
        65536,
    ]


def test_the_articles_knots_are_tanh_rounded():
    np.testing.assert_array_equal(
        table_words("tanh")[4:37], fp16.encode(np.tanh(np.arange(33) / 8))
    )


@pytest.mark.parametrize(
    ("chosen", "function", "low", "high"),
    [
        (tables.FRACTION, lambda x: np.modf(x)[0], -60000, 60000),
        (tables.INTEGER_PART, np.trunc, -60000, 60000),
        (tables.SQRT, np.sqrt, 0, 60000),
        (tables.RSQRT, lambda x: x**-0.5, 0, 60000),
        (tables.RECIPROCAL, np.reciprocal, 2e-5, 16000),
        (tables.LOG2, np.log2, 2, 60000),
        (tables.EXP2, np.exp2, -14, 15.9),
    ],
)
def test_range_reduction_follows_its_function(chosen, function, low, high):
    x = fp16.decode(np.arange(1 << 16))
    x = x[(low < x) & (x < high)]
    words = np.frombuffer(chosen.encode(), "<u2")
    np.testing.assert_allclose(table.look_up(words, x), function(x), rtol=2.5e-3)
