"""Both separators against NumPy's strides, in every interleave and element size."""

import itertools

import numpy as np
import pytest

from anesim.hdl.dma.separators import Dealer, Picker
from anesim.testbench import Monitor, Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

SIZE = 16


@pytest.mark.parametrize("kind", [Dealer, Picker])
def test_each_channel_gets_its_own_elements(open_bench, configure, kind):
    bench, random = open_bench(lambda: kind(SIZE)), np.random.default_rng(0)
    shares, source, sink = (
        Monitor(bench, bench.dut.o),
        Source(bench, bench.dut.i),
        Sink(bench, bench.dut.o, pause=0.3),
    )

    async def take():
        while not (await sink.receive())["completes"]:
            pass

    for log2, wide in itertools.product((1, 2, 3), (0, 1)):
        channels, start = 1 << log2, len(shares.transfers)
        configure(bench, wide=wide, interleave_log2=log2, tail=SIZE - 1, last_channel=channels - 1)
        pieces = random.integers(256, size=(channels, SIZE), dtype=np.uint8)
        words = [int.from_bytes(piece.tobytes(), "little") for piece in pieces]
        bench.run(bench.gather(source.send_all(words), take()))

        got = np.zeros_like(pieces)
        for _, share in shares.transfers[start:]:
            for index, byte in enumerate(share["data"].to_bytes(SIZE, "little")):
                if share["strobe"] >> index & 1:
                    got[share["channel"], index] = byte
        assert got.tobytes() == pieces.reshape(-1, channels, 1 + wide).transpose(1, 0, 2).tobytes()
