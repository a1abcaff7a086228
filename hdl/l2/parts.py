"""Cuts a run of elements that is longer than one read of L2 into parts, and joins them again."""

from typing import Any

from amaranth.hdl import Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import data

from ..doc import Doc
from ..logic import named, wrap
from ..streams import Stage, fires

__all__ = ["join_parts", "part_tag", "split_run"]


def part_tag(tag: ShapeLike) -> data.StructLayout:
    return data.StructLayout({"run": tag, "final": Doc(1, "the run's last part")})


def split_run(m: Module, i: Any, layout: data.StructLayout, *, size: int, stride2: Value) -> Any:
    """The requests on `i` as requests of `layout`, each for at most `size` elements."""
    m.submodules.parts = stage = Stage(layout)
    run, part = i.payload, stage.i.payload
    done = Signal(Doc(len(run.count), "elements of the run that were asked for"))
    left = named(m, "left_to_ask", run.count - done, "elements of the run")
    final = left <= size
    m.d.comb += [part[name].eq(run[name]) for name in ("strip", "channel", "y", "oldest_y")]
    m.d.comb += [
        stage.i.valid.eq(i.valid),
        i.ready.eq(stage.i.ready & final),
        wrap(part.x, run.x + (done << stride2)),
        wrap(part.count, Mux(final, left, size)),
        part.last.eq(run.last & final),
        part.tag.run.eq(run.tag),
        part.tag.final.eq(final),
    ]
    with m.If(fires(stage.i)):
        m.d.sync += done.eq(Mux(final, 0, done + size))
    return stage.o


def join_parts(m: Module, parts: Any, elements: Value, tag: Any, o: Any) -> None:
    """Gathers the `elements` of `parts` into rows on `o`. Those that no part fills are zero."""
    row = Signal(o.payload.shape(), name="joined", reset_less=True)
    bits, size = row.elements.as_value(), len(elements)
    places = [bits[start : start + size] for start in range(0, len(bits), size)]
    index = Signal(Doc(range(len(places)), "the next part of the row"), name="part")
    m.d.comb += [parts.ready.eq(~o.valid | o.ready), o.payload.eq(row)]
    with m.If(o.ready):
        m.d.sync += o.valid.eq(0)
    with m.If(fires(parts)):
        m.d.sync += [
            o.valid.eq(tag.final),
            row.tag.eq(tag.run),
            index.eq(Mux(tag.final, 0, index + 1)),
        ]
        for number, place in enumerate(places):
            with m.If(index == number):
                m.d.sync += wrap(place, elements)
            with m.Elif(index == 0):
                m.d.sync += place.eq(0)
