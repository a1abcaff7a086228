"""Generated tables against Apple's, and against the functions that they stand for."""

import numpy as np
import pytest

from anesim.sim.reference.table import look_up
from anesim.toolchain.formats import tables

FINITE = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float)
FINITE = np.concatenate([-FINITE, FINITE])
APPLES = {
    "eiln/tanh.bin": tables.TANH,
    "tinygrad/sigmoid_77.hwx": tables.SIGMOID,
    "eiln/exp2.bin": tables.EXP2,
    "eiln/inv.bin": tables.RECIPROCAL,
    "eiln/sqrt.bin": tables.SQRT,
    "eiln/rsqrt.bin": tables.RSQRT,
    "eiln/ceil.bin": tables.FRACTION,
    "eiln/relu6.bin": tables.line_table((1, 0), (1, 0), (0, 6)),
}


def apply(table, inputs):
    return look_up(np.frombuffer(table.encode(), "<u2"), inputs)


@pytest.mark.parametrize("name", APPLES)
def test_equals_apples_table(corpus, name):
    assert corpus.program(name).kernel[:128] == APPLES[name].encode()


@pytest.mark.parametrize(
    ("table", "function"),
    [(tables.LOG2, np.log2), (tables.INTEGER_PART, np.trunc), (tables.SQRT, np.sqrt)],
)
def test_follows_its_function_over_all_positive_numbers(table, function):
    inputs = FINITE[FINITE > 0]
    np.testing.assert_allclose(apply(table, inputs), function(inputs), rtol=1.5e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (np.tanh, 0.002),
        (lambda x: np.logaddexp(x, 0), 0.009),
        (lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 0.003),
        (lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x), 0.008),
    ],
)
def test_a_fitted_table_is_close_everywhere(function, error):
    exact = function(FINITE)
    misses = abs(apply(tables.fit_table(function), FINITE) - exact) / np.maximum(abs(exact), 1)
    assert misses.max() < error
