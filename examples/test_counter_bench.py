"""A bench for the two counters behind TM_INFO, which holds a descriptor's length and their number.

pytest examples/test_counter_bench.py
"""

from anesim.hdl import WordCounter
from anesim.testbench import Trace

WORDS, DESCRIPTORS = 157, 3  # the article's descriptor has 628 bytes
TM_INFO = (WORDS - 1) << 16 | DESCRIPTORS


def test_the_word_counter_wraps_once_for_each_descriptor(open_bench):
    bench = open_bench(WordCounter, waves=True)
    bench.dut.last_word.value, bench.dut.count.value = divmod(TM_INFO, 1 << 16)
    bench.dut.fetch.value = 1
    bench.run(bench.until(bench.dut.done))
    bench.engine.close()

    trace = Trace(bench.engine.vcd.path)
    trace.assert_sequence(trace["word_counter"], [*range(WORDS)] * DESCRIPTORS + [0])
    trace.assert_sequence(trace["descriptor_counter"], range(DESCRIPTORS + 1))
    trace.assert_count(trace["words_left"] == 0, DESCRIPTORS)
    trace.assert_rises_at(trace["done"], WORDS * DESCRIPTORS)
