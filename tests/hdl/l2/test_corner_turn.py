"""The corner turn stores beats rightly in any order, and at full rate in the engines' order."""

import itertools
from random import Random

import pytest

from anesim.hdl.config import Config
from anesim.hdl.l2.corner_turn import CornerTurn
from anesim.testbench import Monitor, Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

CONFIG = Config(lanes=32)
WIDTH = CONFIG.beat_elements


def turn(bench, channels, columns, *, shuffle=False):
    """The elements that come out, by (channel, x). Each is 256 × its channel + its column."""
    spots = list(itertools.product(range(channels), range(0, columns, WIDTH)))
    if shuffle:
        Random(0).shuffle(spots)
    beats = [
        {f"answer.{index}": 256 * channel + x + index for index in range(WIDTH)}
        | {"tag.channel": channel, "tag.x": x, "tag.count": min(WIDTH, columns - x)}
        for channel, x in spots
    ]
    beats[-1]["tag.last"] = 1
    turned, sink = Monitor(bench, bench.dut.o), Sink(bench, bench.dut.o, pause=0.3 * shuffle)

    async def take():
        while not (await sink.receive())["tag.last"]:
            pass

    bench.run(bench.gather(Source(bench, bench.dut.i).send_all(beats), take()))
    return sorted(
        ((beat["tag.channel"], beat["tag.x"] + index), beat[f"answer.{index}"])
        for _, beat in turned.transfers
        for index in range(beat["tag.count"])
        if not beat["holes"] >> index & 1
    )


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_transpose(open_bench, shuffle):
    got = turn(open_bench(lambda: CornerTurn(CONFIG)), 35, 6, shuffle=shuffle)
    assert got == [((x, channel), 256 * channel + x) for x in range(6) for channel in range(35)]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("interleave", [2, 8])
def test_interleaving(open_bench, interleave, shuffle):
    bench = open_bench(lambda: CornerTurn(CONFIG, transposes=False))
    bench.dut.result.interleave_log2.value = interleave.bit_length() - 1
    assert turn(bench, 11, 7, shuffle=shuffle) == sorted(
        ((channel // interleave, x * interleave + channel % interleave), 256 * channel + x)
        for channel in range(11)
        for x in range(7)
    )


def test_one_batch_fills_while_the_other_is_read(open_bench):
    bench = open_bench(lambda: CornerTurn(CONFIG))
    turn(bench, 4 * 32, WIDTH)
    assert bench.cycle <= 5 * (32 + 2)  # four batches in and four out, in the time of five
