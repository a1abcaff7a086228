"""The two counters that TM_INFO maps onto."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..logic import wrap
from ..widths import TASK_INDEX_BITS
from .job import WORD_INDEX_BITS

__all__ = ["WordCounter"]


class WordCounter(wiring.Component):
    """Counts the words of each descriptor, and the descriptors of a job.

    `last_word` is a length less one, so the word counter wraps on a plain comparison. It may
    change between descriptors. `words_left` does not include the present word. `done` rises when
    `count` descriptors have been fetched, and nothing may be fetched from then until a reset.

    Latency: the counters move in the cycle after `fetch`. Throughput: one word a cycle.
    """

    last_word: In(Doc(WORD_INDEX_BITS, "TM_INFO's upper half: the descriptor's words, less one"))
    count: In(Doc(TASK_INDEX_BITS, "TM_INFO's lower half: the job's descriptors"))
    fetch: In(Doc(1, "a word is taken"))

    word_counter: Out(Doc(WORD_INDEX_BITS, "the position of the present word"))
    descriptor_counter: Out(Doc(TASK_INDEX_BITS, "descriptors fetched so far"))
    words_left: Out(Doc(WORD_INDEX_BITS, "in the descriptor, after the present one"))
    done: Out(Doc(1, "the job has no more descriptors"))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        wraps = Signal(Doc(1, "the present word is its descriptor's last"))
        m.d.comb += [
            wraps.eq(self.word_counter == self.last_word),
            wrap(self.words_left, self.last_word - self.word_counter),
            self.done.eq(self.descriptor_counter == self.count),
        ]
        with m.If(self.fetch & wraps):
            m.d.sync += [
                self.word_counter.eq(0),
                self.descriptor_counter.eq(self.descriptor_counter + 1),
            ]
        with m.Elif(self.fetch):
            m.d.sync += self.word_counter.eq(self.word_counter + 1)
        return m
