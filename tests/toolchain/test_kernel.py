"""Packed kernels against the corpus, and against streams spelt out by hand."""

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.toolchain.formats.kernel import pack_kernel
from anesim.toolchain.formats.tables import TANH

BIAS = (np.arange(64) - 20) / 4


def formula(*shape, first_nonzero=range(64)):
    """The corpus's replacement weights. Of the first 64, its sparse kernels keep only a few."""
    index = np.arange(np.prod(shape))
    code = (31 * index**2 + 7 * index) % 1009 % 8
    kept = (index >= 64) | np.isin(index, first_nonzero)
    return ((code - 3 - (code < 4)) / 4 * kept).astype(np.float16).reshape(shape)


STRIDED = {"stride": (2, 2), "sparse": True}
KERNELS = {
    "conv_8to3": (formula(3, 8, 1, 1), None, {"cores": 4, "block_channels": 1}),
    "conv3x3_bias": (formula(64, 64, 3, 3), BIAS, {}),
    "conv3x3_depthwise_bias": (formula(64, 1, 3, 3), BIAS, {"block_channels": 1}),
    "conv3x3_groups4_bias": (formula(64, 16, 3, 3), BIAS, {"groups": 4, "block_channels": 1}),
    "conv3x3_s2": (formula(64, 64, 3, 3, first_nonzero=[0, 2, 32, 33, 34, 35, 38]), None, STRIDED),
    "conv1x1_s2_bias": (formula(64, 64, 1, 1, first_nonzero=[0, 2, 32, 33, 34, 38]), BIAS, STRIDED),
}


@pytest.mark.parametrize("name", KERNELS)
def test_equals_the_corpus_kernel(corpus, name):
    weights, bias, options = KERNELS[name]
    wanted = corpus.path(f"../kernels/{name}.kernel").read_bytes()
    assert pack_kernel(weights, bias, **options).data == wanted


def test_an_uneven_last_round_is_spread_evenly():
    weights = np.arange(1, 6, dtype=np.int8).reshape(5, 1, 1, 1)
    kernel = pack_kernel(weights, table=TANH, cores=4)
    streams = [kernel.data[offset : offset + size] for offset, size in kernel.spans]
    blocks = b"\1\2", b"\3", b"\4", b"\5"
    assert streams == [TANH.encode() + block.ljust(64, b"\0") for block in blocks]


def test_a_sparse_integer_block_has_a_bias_a_count_and_masks():
    weights = np.array([0, 7, 0, 0, 0, 0, 0, 9, 0, 200], np.uint8).reshape(1, 10, 1, 1)
    kernel = pack_kernel(weights, np.ones(1), sparse=True)
    assert kernel.data == bytes.fromhex("003c 060000 04 07 40 09 04 c8").ljust(64, b"\0")


def test_refuses_weights_that_the_chip_has_no_format_for():
    with pytest.raises(InputError, match="not float32"):
        pack_kernel(np.ones((1, 1, 1, 1), np.float32))
