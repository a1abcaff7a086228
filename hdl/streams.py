"""Buffers for typed streams, and assertions on their handshakes.

Every engine stops at an assertion that fails. The exported Verilog has them under an `ifdef`.
"""

import inspect
import traceback
from typing import Any

from amaranth.hdl import Assert, Module, Mux, Shape, ShapeLike, Signal, Value
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out

from .doc import Doc

__all__ = [
    "Queue",
    "Rejoin",
    "Relay",
    "Skid",
    "Stage",
    "assert_room",
    "assert_stable",
    "fires",
    "forward",
]


def fires(port: Any) -> Value:
    """True in the cycle that a stream transfers its payload."""
    return port.valid & port.ready


def forward(m: Module, source: Any, sink: Any) -> None:
    """Joins two streams, whichever way their interfaces face."""
    m.d.comb += [
        sink.valid.eq(source.valid),
        sink.payload.eq(source.payload),
        source.ready.eq(sink.ready),
    ]


def assert_stable(m: Module, port: Any, name: str) -> None:
    """Asserts that a stream holds its offer, unchanged, until it is taken."""
    payload = Value.cast(port.payload)
    # Without names, these registers stay out of waveforms.
    stalled, offered = Signal(name=""), Signal(len(payload), name="", reset_less=True)
    m.d.sync += stalled.eq(port.valid & ~port.ready)
    with m.If(stalled):
        m.d.sync += Assert(port.valid & (payload == offered), f"{name} changed while stalled")
    with m.Elif(port.valid & ~port.ready):
        m.d.sync += offered.eq(payload)


def assert_room(m: Module, port: Any, name: str) -> None:
    """Asserts that a stream is ready whenever it is valid: its sender does not look."""
    m.d.sync += Assert(~port.valid | port.ready, f"{name} overflowed")


def _maker() -> str:
    """The line that is making a buffer, which names the buffer when an assertion fails."""
    frames = traceback.walk_stack(inspect.currentframe())
    frame, line = next(each for each in frames if each[0].f_globals["__name__"] != __name__)
    return f"{frame.f_globals['__name__']}:{line}"


def _holder(payload: Any) -> Any:
    return Signal(Doc(payload.shape(), "the last transfer to enter"), name="held", reset_less=True)


class Stage(wiring.Component):
    """A pipeline register between `i` and `o`. Latency: one cycle. Throughput: one a cycle.

    `i` must hold still while it is stalled, unless it is `arbitrated`: an arbiter may change its
    choice until that is taken.
    """

    def __init__(self, shape: ShapeLike, *, arbitrated: bool = False) -> None:
        self._arbitrated = arbitrated
        self._label = f"the input of the stage at {_maker()}"
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = _holder(self.o.payload)
        m.d.comb += [self.i.ready.eq(~self.o.valid | self.o.ready), self.o.payload.eq(held)]
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(self.i.valid)
            with m.If(self.i.valid):
                m.d.sync += held.eq(self.i.payload)
        if not self._arbitrated:
            assert_stable(m, self.i, self._label)
        return m


class Relay(wiring.Component):
    """A `Stage` that fills only when it is empty, and so cuts the path of `ready` at no cost.

    Latency: one cycle. Throughput: one in two cycles.
    """

    def __init__(self, shape: ShapeLike) -> None:
        self._label = f"the input of the relay at {_maker()}"
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = _holder(self.o.payload)
        m.d.comb += [self.i.ready.eq(~self.o.valid), self.o.payload.eq(held)]
        m.d.sync += self.o.valid.eq(Mux(self.o.valid, ~self.o.ready, self.i.valid))
        with m.If(fires(self.i)):
            m.d.sync += held.eq(self.i.payload)
        assert_stable(m, self.i, self._label)
        return m


class Skid(wiring.Component):
    """Cuts the path from `o.ready` to `i.ready`, by keeping the transfer that a stall catches.

    Latency: none. Throughput: one a cycle.
    """

    def __init__(self, shape: ShapeLike) -> None:
        self._label = f"the input of the skid buffer at {_maker()}"
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        caught = Signal(Doc(1, "`held` has a transfer that `o` did not take"))
        held = _holder(self.o.payload)
        m.d.comb += [
            self.i.ready.eq(~caught),
            self.o.valid.eq(caught | self.i.valid),
            self.o.payload.eq(Mux(caught, held, self.i.payload)),
        ]
        m.d.sync += caught.eq(self.o.valid & ~self.o.ready)
        with m.If(fires(self.i)):
            m.d.sync += held.eq(self.i.payload)
        assert_stable(m, self.i, self._label)
        return m


class Queue(wiring.Component):
    """A FIFO between `i` and `o`. Throughput: one a cycle.

    Up to 32 entries it is a register file with a latency of one cycle. A deeper one is a memory
    with a synchronous read, and takes two.

    `i` must hold still while it is stalled. If the sender has `reserved` room in some other way,
    it may ignore `i.ready`, and the queue must never be full when it pushes.
    """

    def __init__(self, shape: ShapeLike, *, depth: int, reserved: bool = False) -> None:
        self._check = assert_room if reserved else assert_stable
        self._label = f"the input of the queue at {_maker()}"
        kind = fifo.SyncFIFO if depth <= 32 else fifo.SyncFIFOBuffered
        self._fifo = kind(width=Shape.cast(shape).width, depth=depth)
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.fifo = entries = self._fifo
        m.d.comb += [
            entries.w_data.eq(self.i.payload),
            entries.w_en.eq(self.i.valid),
            self.i.ready.eq(entries.w_rdy),
            self.o.payload.eq(entries.r_data),
            self.o.valid.eq(entries.r_rdy),
            entries.r_en.eq(self.o.ready),
        ]
        self._check(m, self.i, self._label)
        return m


class Rejoin(wiring.Component):
    """Gives backpressure to an in-order pipeline that cannot stall.

    A tag goes into `issue` as its work enters the pipeline, and so reserves room for the answer.
    The answer comes to `answer`, and `o` gives the two together one cycle later. Throughput is
    one a cycle if the pipeline takes at most `latency` cycles.
    """

    def __init__(self, tag: ShapeLike, answer: ShapeLike, *, latency: int) -> None:
        self._tags = Queue(tag, depth=latency + 2)
        self._answers = Queue(answer, depth=latency + 2, reserved=True)
        super().__init__(
            {
                "issue": In(stream.Signature(tag)),
                "answer": In(stream.Signature(answer, always_ready=True)),
                "o": Out(stream.Signature(data.StructLayout({"answer": answer, "tag": tag}))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.tags = tags = self._tags
        m.submodules.answers = answers = self._answers
        wiring.connect(m, wiring.flipped(self.issue), tags.i)
        m.d.comb += [
            answers.i.valid.eq(self.answer.valid),
            answers.i.payload.eq(self.answer.payload),
            self.o.valid.eq(answers.o.valid),
            self.o.payload.tag.eq(tags.o.payload),
            self.o.payload.answer.eq(answers.o.payload),
            answers.o.ready.eq(self.o.ready),
            tags.o.ready.eq(fires(self.o)),
        ]
        m.d.sync += Assert(~answers.o.valid | tags.o.valid, "an answer came that was not issued")
        return m
