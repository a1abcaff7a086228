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


def column(*values, dtype=np.uint8):
    return np.array(values, dtype).reshape(1, -1, 1, 1)


BYTES = np.array([0, 11, 12, 13, 14], np.int8)


@pytest.mark.parametrize(
    ("weights", "options", "palette", "block"),
    [
        (column(1, 2, 4), {"palette": BYTES}, "000b0c0d0e", "21 04"),
        (column(1, 0, 1), {"palette": BYTES[1:3]}, "0b0c", "05"),
        (
            column(1, 0, 2, 3, 4),
            {"palette": BYTES, "sparse": True},
            "000b0c0d0e",
            "050000 512103 0104",
        ),
        (column(0, 1, 0), {"palette": BYTES[1::-1], "sparse": True}, "0b", "010000 11"),
        (column(1, 2, 0), {"palette": BYTES[2::-1], "sparse": True}, "0c0b", "020000 11 01"),
        (column(7, 9), {"sparse": True, "small_source": True}, "", "030000 11 07 09"),
        (column(7, 9), {"scales": np.full(1, 2), "bias": np.ones(1)}, "", "0040 003c 07 09"),
    ],
)
def test_a_stream_spelt_out_by_hand(weights, options, palette, block):
    parts = (bytes.fromhex(part).ljust(64, b"\0") for part in (palette, block) if part)
    assert pack_kernel(weights, **options).data == b"".join(parts)


def test_the_outputs_of_one_core_must_share_a_palette():
    indices, palettes = np.zeros((4, 1, 1, 1), int), np.float16([[np.nan], [np.nan], [1], [1]])
    assert len(pack_kernel(indices, palette=palettes, cores=2, block_channels=2).spans) == 2
    with pytest.raises(InputError, match="the outputs of core 0 have several"):
        pack_kernel(indices, palette=palettes, cores=2, block_channels=1)
    with pytest.raises(InputError, match="whole numbers from 0 to 0"):
        pack_kernel(indices + 1, palette=palettes)
