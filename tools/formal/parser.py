"""For any packet word, the parser writes exactly count + 1 consecutive registers, or none.

It writes none only if the packet would run past the end of its descriptor.

It then raises `overrun`, and nothing spills into the next descriptor. This assumes that
`words_left` counts down.
"""

from amaranth.hdl import Signal

from anesim.hdl.control.parser import PacketParser, ParserState

from .harness import Harness

DEPTH = 2


def build(h: Harness) -> None:
    m = h.m
    parser = h.add("parser", PacketParser())
    state = h.inside("parser.state")

    # `words_left` counts down to zero, and then starts again from anywhere.
    to_come = Signal(9)
    with m.If(to_come != 0):
        h.assume(parser.words_left == to_come - 1)
    with m.If(parser.word_valid):
        m.d.sync += to_come.eq(parser.words_left)

    # The last packet word, decoded here without the RTL's layout, and the values given since.
    first, wanted, given = Signal(26), Signal(7), Signal(7)
    too_long = Signal()
    opens = parser.word_valid & (state == ParserState.PACKET)
    gives = parser.word_valid & (given < wanted) & ~too_long
    with m.If(opens):
        count = parser.word[26:] + 1
        m.d.sync += [
            first.eq(parser.word & 0x03FF_FFFC),
            wanted.eq(count),
            given.eq(0),
            too_long.eq(count > parser.words_left),
        ]
    with m.Elif(gives):
        m.d.sync += given.eq(given + 1)

    target = (first + 4 * given)[:26]
    was_target, was_word = h.past(target), h.past(parser.word)
    writes = parser.write_valid & ~parser.write_header
    h.prove(writes == h.past(gives))
    with m.If(writes):
        h.prove((parser.write_address == was_target) & (parser.write_data == was_word))
    h.prove(too_long == (parser.overrun & ~parser.write_header))
    with m.If(state == ParserState.PACKET):
        h.prove(given == wanted)
    with m.If(~parser.overrun & (to_come == 0)):
        h.prove(state == ParserState.HEADER)  # nothing spills into the next descriptor

    # Invariants.
    h.prove((given <= wanted) & (wanted <= 64))
    h.prove((state == ParserState.VALUE) == ((given < wanted) & ~too_long))
    with m.If(state == ParserState.VALUE):
        h.prove(h.inside("parser.address") == target)
        h.prove(h.inside("parser.values_left") + given + 1 == wanted)
        h.prove(wanted - given <= to_come)

    h.cover(writes & (given == 3) & (state == ParserState.HEADER))
    h.cover(too_long)
