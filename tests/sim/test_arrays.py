import warnings

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.sim.runners.arrays import bind, convert
from anesim.toolchain.formats.host import Port

X = Port("x", (1, 2, 3, 1))
VALUES = np.array([[1, 2, 3], [4, 5, 100]])


@pytest.mark.parametrize(
    "array",
    [
        *(VALUES.astype(dtype) for dtype in ("f2", "f4", "f8", ">f2", ">f8", "i8", ">i2", "u1")),
        np.asfortranarray(VALUES),
        VALUES.reshape(1, 2, 3, 1),
        VALUES.reshape(2, 1, 3),
        VALUES.tolist(),
    ],
)
def test_any_real_array_is_taken_as_its_fp16_values(array):
    with warnings.catch_warnings(action="error"):
        converted = convert(X, array)
    assert (converted.dtype, converted.shape) == (np.float16, X.shape)
    assert converted.ravel().tolist() == [1, 2, 3, 4, 5, 100]


def test_the_warning_counts_nans_and_new_infinities():
    with pytest.warns(UserWarning, match="'x': 1 NaN, 2 became infinite in FP16"):
        converted = convert(X, [[np.nan, 1e5, -65520], [np.inf, 65519, 0]])
    assert converted.ravel()[1:].tolist() == [np.inf, -np.inf, np.inf, 65504, 0]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (VALUES.T, r"shape \(1, 2, 3, 1\), not \(3, 2\)"),
        (VALUES.ravel(), r"not \(6,\)"),
        (VALUES + 0j, "real numbers, not complex128"),
        (VALUES.astype(str), "real numbers"),
        (VALUES.astype(object), "real numbers"),
        ([[1, 2, 3], [4]], "ragged"),
    ],
)
def test_a_wrong_shape_or_type_is_refused(array, message):
    with pytest.raises(InputError, match=message):
        convert(X, array)


@pytest.mark.parametrize("value", [128, -129, 0.5, np.nan, np.inf, 2**64 - 1])
def test_an_integer_input_is_never_rounded_or_wrapped(value):
    port = Port("q", (1,), "int8")
    assert convert(port, [-128.0]).tolist() == [-128]
    with pytest.raises(InputError, match="int8, which cannot hold"):
        convert(port, [value])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], r"expected 1 input \('x'\), but got 0"),
        ([VALUES, VALUES], "but got 2"),
        ({"y": VALUES}, "no input 'y'"),
        ({}, "'x' of shape .* is missing"),
        (VALUES, "a list or a dict"),
    ],
)
def test_a_wrong_count_or_name_is_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        bind([X], inputs)
