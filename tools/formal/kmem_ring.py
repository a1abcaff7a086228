"""KernelDMA never overwrites coefficients that a core has yet to read.

A core releases the lines below `keep`. Two things are proved. Whatever line the window claims to
hold really is in its row of KMem, also when the core rewinds, jumps ahead or moves on to the next
task. And a line in the window is overwritten only after it was released.

The ring here has 16 lines, the smallest that a configuration allows, and a stream at most 255.

Positions are finite, so a core may be about four such streams ahead of a read in flight. The proof
assumes that lines arrive only when asked for, that the limits are in range, and that there is no
flush or bus error.
"""

from amaranth.hdl import Mux, Signal, signed

from anesim.hdl.config import MAX_BURST_LINES, MAX_KERNEL_IN_FLIGHT, Config
from anesim.hdl.dma.kernel_fetcher import KernelFetcher

from .harness import Harness

DEPTH = 1

_STREAM_LINES = 256


def build(h: Harness) -> None:
    m = h.m
    fetcher = h.add("fetcher", KernelFetcher(Config(kmem_bytes=1024)))
    window, capacity, tuning = fetcher.window, fetcher.capacity, fetcher.tuning
    first, stop = window.first, window.stop
    asked, in_flight = h.inside("fetcher.asked"), h.inside("fetcher.in_flight")
    keep = Mux(fetcher.in_use & (fetcher.keep < window.lines), fetcher.keep, window.lines)
    passed = Mux(fetcher.advance, window.lines, 0)
    h.assume(~fetcher.flush & ~fetcher.fails & (fetcher.upcoming.lines < _STREAM_LINES))
    h.assume((~fetcher.arrives | fetcher.writes) & (~fetcher.writes | (in_flight != 0)))
    h.assume((tuning.burst_lines != 0) & (tuning.burst_lines <= MAX_BURST_LINES))
    h.assume((tuning.kernel_in_flight != 0) & (tuning.kernel_in_flight <= MAX_KERNEL_IN_FLIGHT))
    # Positions are finite, so the core may only get so many tasks ahead of a read in flight.
    h.assume(~fetcher.advance | (first > -4 * _STREAM_LINES))

    h.prove((window.lines < _STREAM_LINES) & ~fetcher.cut_short)
    h.prove(h.inside("fetcher.upcoming_sound").all())
    h.prove((in_flight <= MAX_KERNEL_IN_FLIGHT) & (asked == (stop + in_flight)[:29].as_signed()))
    h.next_lemma()
    h.prove((first > -5 * _STREAM_LINES) & (first <= stop) & (stop <= asked))
    h.prove(asked <= _STREAM_LINES + capacity)
    h.next_lemma()
    h.prove((stop - first)[:29] <= capacity)
    h.next_lemma()

    # The highest that `keep` has been since the fetcher last had nothing in flight.
    released = Signal(signed(13))
    m.d.sync += released.eq(Mux((in_flight == 0) | (keep > released), keep, released) - passed)
    h.prove((in_flight == 0) | (asked <= released + capacity))
    h.next_lemma()

    # One row of KMem, of the solver's choice, and the position of the line that last began in it.
    row = h.constant("row", range(capacity))
    content = Signal(signed(13))
    written = fetcher.writes & ((window.origin + stop)[: len(row)] == row)
    m.d.sync += content.eq(Mux(written, stop, content) - passed)
    claimed = (first + (row - window.origin - first)[: len(row)])[:13].as_signed()
    with m.If(claimed < stop):
        h.prove(content == claimed)
        h.prove(~written | (content < released))

    h.steer((tuning.burst_lines == 16) & (tuning.kernel_in_flight == 32) & (row == 0))
    h.steer((fetcher.upcoming.as_value() == 17 << 26) & fetcher.prefetch & fetcher.request.ready)
    h.steer((fetcher.arrives == (in_flight != 0)) & (fetcher.advance == (window.lines == 0)))
    h.steer(fetcher.in_use & (fetcher.keep == Mux(stop > 4, 4, 0)))
    h.cover(written & (claimed < stop))
    h.cover(fetcher.arrives & fetcher.ahead & (window.lines != 0))
