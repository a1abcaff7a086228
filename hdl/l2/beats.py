"""What travels on the result bus: a beat is a run of adjacent results, with its position."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream

from ..config import MAX_SEGMENT_LANES, Config
from ..doc import Doc
from ..fp16 import INFINITY, Float16
from ..geometry import CHANNEL_BITS, EXTENT_BITS, Strip
from ..logic import low_bits, named, popcount, wrap
from ..registers import field
from ..streams import fires
from ..widths import BEAT_COUNT

__all__ = [
    "X_BITS",
    "Y_BITS",
    "Position",
    "aligned_elements",
    "beat_layout",
    "count_infinite",
    "resized",
]

Y_BITS: Any = EXTENT_BITS + 1  # output phases double both axes
# A row may hold the channels of a transposed result, interleaved.
X_BITS: Any = CHANNEL_BITS + (max(field("TileDMADst.Fmt.Interleave").legal) - 1).bit_length()


class Position(data.Struct):
    """Where a beat belongs."""

    strip: Strip
    channel: Doc(CHANNEL_BITS, "of the result, within its group")
    y: Doc(Y_BITS, "the row")
    x: Doc(X_BITS, "the first element's column")
    count: Doc(BEAT_COUNT, "the elements that matter")
    commits: Doc(1, "with this beat, the strip has `complete_rows`")
    complete_rows: Doc(EXTENT_BITS, "rows, from the first on, that lack nothing")
    last: Doc(1, "the task's last beat")


def aligned_elements(config: Config) -> int:
    """The widest beat that always starts at a multiple of its width, and fits a piece of a line."""
    return min(config.beat_elements, config.port_bytes // 2, MAX_SEGMENT_LANES)


def beat_layout(elements: int, *, holes: bool = False) -> data.StructLayout:
    """Only beats that have been through a corner turn need `holes`."""
    members: dict[str, Any] = {"answer": data.ArrayLayout(Float16, elements), "tag": Position}
    if holes:
        members["holes"] = Doc(elements, "a bit for each element that is not to be written")
    return data.StructLayout(members)


def resized(m: Module, name: str, i: Any, elements: int, *, holes: bool = False) -> Any:
    """The beats on `i` as beats of so many `elements`: padded, or cut up over several cycles."""
    o = stream.Signature(beat_layout(elements, holes=holes)).create(path=(name,))
    beat, at, width = i.payload, i.payload.tag, len(i.payload.answer)
    gaps = beat.holes if "holes" in beat.shape().members else 0
    m.d.comb += [o.valid.eq(i.valid), o.payload.tag.eq(at)]
    if width <= elements:
        m.d.comb += [i.ready.eq(o.ready), o.payload.answer.eq(beat.answer.as_value())]
        if holes:
            m.d.comb += o.payload.holes.eq(gaps)
        return o

    part = Signal(Doc(range(width // elements), "of the wide beat"), name=f"{name}_part")
    left = named(m, f"{name}_left", at.count - part * elements, "elements from this part on")
    final = left <= elements
    m.d.comb += [
        i.ready.eq(o.ready & final),
        o.payload.answer.eq(beat.answer.as_value().word_select(part, len(Cat(o.payload.answer)))),
        wrap(o.payload.tag.x, at.x + part * elements),
        wrap(o.payload.tag.count, Mux(final, left, elements)),
        o.payload.tag.commits.eq(at.commits & final),
        o.payload.tag.last.eq(at.last & final),
    ]
    if holes:
        m.d.comb += wrap(o.payload.holes, gaps >> part * elements)
    with m.If(fires(o)):
        m.d.sync += part.eq(Mux(final, 0, part + 1))
    return o


def count_infinite(m: Module, beat: data.View) -> Value:
    """How many of a beat's elements are infinite."""
    infinite = Cat(element.as_value()[:-1] == INFINITY for element in beat.answer)
    infinite &= low_bits(beat.tag.count, len(infinite))
    return popcount(m, named(m, "infinite", infinite, "a bit for each element"), name="infinite")
