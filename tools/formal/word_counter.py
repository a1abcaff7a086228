"""A descriptor ends after exactly `last_word + 1` words, and a job after `count` descriptors.

This assumes that the length changes only between descriptors, and that nothing is fetched after the
end.
"""

from amaranth.hdl import Mux, Signal

from anesim.hdl.control.word_counter import WordCounter

from .harness import Harness

DEPTH = 2


def build(h: Harness) -> None:
    m = h.m
    counter = h.add("counter", WordCounter())
    count = h.constant("count", 16)
    m.d.comb += counter.count.eq(count)
    h.assume(~(counter.fetch & counter.done))

    # A model that counts down from true lengths, where the RTL counts up to lengths less one.
    words_owed, descriptors_ended = Signal(10), Signal(17)
    owed_now = Mux(words_owed == 0, counter.last_word + 1, words_owed)
    ends = counter.fetch & (owed_now == 1)
    with m.If(counter.fetch):
        m.d.sync += words_owed.eq(owed_now - 1)
    m.d.sync += descriptors_ended.eq(descriptors_ended + ends)
    last_word = h.past(counter.last_word)
    h.assume((words_owed == 0) | (counter.last_word == last_word))

    h.prove(counter.words_left + 1 == owed_now)
    h.prove(counter.word_counter + owed_now == counter.last_word + 1)
    h.prove(counter.descriptor_counter == descriptors_ended)
    h.prove(descriptors_ended <= count)
    h.prove(counter.done == (descriptors_ended == count))
    h.prove(~counter.done | (counter.word_counter == 0))

    h.cover(counter.done & (count == 3) & (last_word == 4))
