"""The shifter makes one vector for each tap out of one row for each segment."""

import pytest

from anesim.hdl.config import Config
from anesim.hdl.core.commands import Term
from anesim.hdl.fp16 import ONE
from anesim.hdl.neural.gather import load_elements
from anesim.hdl.neural.shifter import Shifter
from anesim.testbench import Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

CONFIG = Config(cores=1, lanes=32)


def load(first, *, term=Term.TAP, taps=3, real_taps=3, **tag):
    """A row of consecutive words."""
    tag = {"window.term": term, "window.taps": taps, "window.real_taps": real_taps, **tag}
    elements = {f"elements.{index}": first + index for index in range(load_elements(CONFIG))}
    return elements | {f"tag.{name}": value for name, value in tag.items()}


def shift(bench, loads, count, pause=0):
    sending = Source(bench, bench.dut.i, pause=pause).send_all(loads)
    taking = Sink(bench, bench.dut.o, pause=pause).receive_many(count)
    return [
        (Term(vector["tag.term"]), [vector[f"vector.elements.{n}"] for n in range(CONFIG.lanes)])
        for vector in bench.run(bench.gather(sending, taking))[1]
    ]


def test_a_bias_then_taps_and_a_padding_slot(open_bench):
    loads = [load(0, term=Term.BIAS, taps=1, completes=1), load(100)]
    loads += [load(200, segment=1, real_taps=2, completes=1)]
    bias, *taps = shift(open_bench(lambda: Shifter(CONFIG)), loads, 4, pause=0.4)
    assert bias == (Term.BIAS, [ONE] * 32)
    assert taps == [
        (term, [*range(100 + tap, 116 + tap), *range(200 + tap, 216 + tap)])
        for tap, term in enumerate([Term.TAP, Term.TAP, Term.PADDING])
    ]


def test_one_row_fills_a_pair_of_segments_and_a_vector_leaves_each_cycle(open_bench):
    bench = open_bench(lambda: Shifter(CONFIG))
    vectors = shift(bench, [load(first, pair=1, completes=1) for first in range(0, 30, 3)], 30)
    assert [words for _, words in vectors] == [list(range(n, n + 32)) for n in range(30)]
    assert bench.cycle == 2 + 30


@pytest.mark.parametrize("slices", [2, 4])
def test_every_slice_gets_the_same_pixels(open_bench, slices):
    bench = open_bench(lambda: Shifter(CONFIG))
    bench.dut.setup.slices_log2.value = slices.bit_length() - 1
    _, (_, words) = shift(bench, [load(0, pair=1, completes=1)], 2)
    assert words == [1 + 16 * (lane // 16) + lane % (16 // slices) for lane in range(32)]
