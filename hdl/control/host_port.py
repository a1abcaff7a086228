"""The AXI4-Lite slave, and the simpler bus that leads from it to the registers."""

from collections.abc import Mapping, Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..bus.axi import HOST_ADDRESS_BITS, AxiLite, Response
from ..doc import Doc
from ..registers import Block
from ..registers.host import CONTROL_BLOCKS, HOST_REGISTERS
from ..widths import WORD_BITS
from .job import WORD_SHIFT

__all__ = [
    "HostPort",
    "RegisterBus",
    "answer",
    "connect_distant",
    "register",
    "span",
    "within",
    "writes",
]

RegisterBus = wiring.Signature(
    {
        "write": Out(Doc(1, "for one cycle")),
        "write_address": Out(Doc(HOST_ADDRESS_BITS, "in bytes")),
        "write_data": Out(Doc(WORD_BITS, "the register's new value")),
        "write_refused": In(Doc(1, "the host gets an error")),
        "read": Out(Doc(1, "until `read_done`, and then low for at least a cycle")),
        "read_address": Out(Doc(HOST_ADDRESS_BITS, "in bytes")),
        "read_done": In(Doc(1, "the answer is there")),
        "read_data": In(Doc(WORD_BITS, "the register's value")),
        "read_refused": In(Doc(1, "the host gets an error")),
    }
)

_SHAPES = {f"{b.name}.{r.name}": r.shape for b in CONTROL_BLOCKS for r in b.registers}


def register(path: str, *, name: str) -> data.View:
    """A signal with the fields of the register at `path`."""
    return Signal(_SHAPES[path], name=name)


def span(block: Block) -> range:
    return range(block.address, block.address + 4 * block.words)


def within(address: Value, window: range) -> Value:
    """The bits that all the window's addresses share are matched, which needs no carry chain."""
    varying = (window.start ^ window.stop - 1).bit_length()
    low, size = address[:varying], 1 << varying
    bounds = [address[varying:] == window.start >> varying]
    if window.start % size:
        bounds.append(low >= window.start % size)
    if window.stop % size:
        bounds.append(low < window.stop % size)
    return Cat(bounds).all()


def writes(bus: Any, path: str) -> Value:
    """Whether the host is writing the register at `path`."""
    return bus.write & (bus.write_address == HOST_REGISTERS[path])


def answer(m: Module, bus: Any, values: Mapping[str, ValueLike]) -> None:
    """Answers a read at once, with the value under its register's path, or else with zero."""
    m.d.comb += bus.read_done.eq(1)
    with m.Switch(bus.read_address):
        for path, value in values.items():
            with m.Case(HOST_REGISTERS[path]):
                m.d.comb += bus.read_data.eq(value)


def connect_distant(m: Module, near: Any, far: Any) -> None:
    """Joins two buses, with a register for the answers."""
    m.d.comb += [
        far.write.eq(near.write),
        far.write_address.eq(near.write_address),
        far.write_data.eq(near.write_data),
        near.write_refused.eq(far.write_refused),
        far.read.eq(near.read & ~near.read_done),
        far.read_address.eq(near.read_address),
    ]
    m.d.sync += [
        near.read_done.eq(far.read & far.read_done),
        near.read_data.eq(far.read_data),
        near.read_refused.eq(far.read_refused),
    ]


class HostPort(wiring.Component):
    """Hands each AXI4-Lite access to the target whose windows hold its address.

    `windows` names the targets, each of which becomes a `RegisterBus` port. An address outside all
    windows gets DECERR. A write of less than a word, and whatever a target refuses, gets SLVERR.

    Latency: two cycles for a write; for a read, two more than its target's.
    Throughput: one write and one read at a time.
    """

    def __init__(self, windows: Mapping[str, Sequence[range]]) -> None:
        self.windows = windows
        super().__init__({"s_axil": In(AxiLite), **dict.fromkeys(windows, Out(RegisterBus))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._write(m)
        self._read(m)
        return m

    def _decode(
        self, m: Module, address: Value, domain: str, *, name: str
    ) -> list[tuple[Any, Value]]:
        """Each target, with whether the address is its own."""
        hits = Signal(
            Doc(len(self.windows), "a bit for the target that has the address"), name=name
        )
        for hit, windows in zip(hits, self.windows.values(), strict=True):
            m.d[domain] += hit.eq(Cat(within(address, window) for window in windows).any())
        return [(getattr(self, name), hit) for name, hit in zip(self.windows, hits, strict=True)]

    def _write(self, m: Module) -> None:
        axi = self.s_axil
        # Ready is a register, since AXI forbids a combinational path from an input to an output.
        room = ~axi.bvalid | axi.bready
        m.d.sync += axi.awready.eq(axi.awvalid & axi.wvalid & room & ~axi.awready)
        m.d.comb += axi.wready.eq(axi.awready)

        write_address = Signal(Doc(HOST_ADDRESS_BITS, "of the word"))
        whole = axi.wstrb.all()
        m.d.comb += write_address[WORD_SHIFT:].eq(axi.awaddr[WORD_SHIFT:])
        with m.If(axi.bready):
            m.d.sync += axi.bvalid.eq(0)
        with m.If(axi.awready):
            m.d.sync += [axi.bvalid.eq(1), axi.bresp.eq(Response.DECERR)]
        for bus, hit in self._decode(m, write_address, "comb", name="write_hits"):
            m.d.comb += [
                bus.write.eq(axi.awready & hit & whole),
                bus.write_address.eq(write_address),
                bus.write_data.eq(axi.wdata),
            ]
            with m.If(axi.awready & hit):
                refused = bus.write_refused | ~whole
                m.d.sync += axi.bresp.eq(Mux(refused, Response.SLVERR, Response.OKAY))

    def _read(self, m: Module) -> None:
        axi = self.s_axil
        reading = Signal(Doc(1, "a read awaits its answer"))
        read_address = Signal(Doc(HOST_ADDRESS_BITS, "of the word"))
        m.d.comb += axi.arready.eq(~reading)
        with m.If(axi.arvalid & axi.arready):
            word = axi.araddr[WORD_SHIFT:]
            m.d.sync += [reading.eq(1), read_address[WORD_SHIFT:].eq(word)]
            targets = self._decode(m, word.shift_left(WORD_SHIFT), "sync", name="read_hits")
        with m.If(axi.rready):
            m.d.sync += axi.rvalid.eq(0)

        def respond(word: ValueLike, response: ValueLike) -> None:
            m.d.sync += [
                reading.eq(0),
                axi.rvalid.eq(1),
                axi.rdata.eq(word),
                axi.rresp.eq(response),
            ]

        asking = reading & ~axi.rvalid
        with m.If(asking & ~Cat(hit for _, hit in targets).any()):
            respond(0, Response.DECERR)
        for bus, hit in targets:
            m.d.comb += [bus.read.eq(asking & hit), bus.read_address.eq(read_address)]
            with m.If(bus.read & bus.read_done):
                respond(bus.read_data, Mux(bus.read_refused, Response.SLVERR, Response.OKAY))
