"""The L2 memory and its two ports."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from ..config import GRANULE_BYTES, Config
from ..counters import Counter
from ..doc import Doc
from ..fp16 import BYTE_BITS
from ..logic import bits_from, named, popcount, registered, wrap
from ..sram import Sram
from ..widths import L2_ADDRESS_BITS

__all__ = [
    "GRANULE_ADDRESS_BITS",
    "GRANULE_SHIFT",
    "L2",
    "in_granules",
    "l2_read_port",
    "l2_write_layout",
    "read_bytes",
    "read_latency",
]

GRANULE_SHIFT: Any = exact_log2(GRANULE_BYTES)
GRANULE_ADDRESS_BITS: Any = L2_ADDRESS_BITS - GRANULE_SHIFT

_GRANULE_BITS = 8 * GRANULE_BYTES
_SEGMENT_BYTES = 96  # a segment of lanes and its halo: 24 FP16 elements at stride 2

_GRANULES = Counter("L2Granules", 37, "Granules written to L2 and read from it")


def in_granules(size: Value) -> Value:
    """An address or a stride in L2, which is a whole number of granules and wraps at 2 MiB."""
    return size[GRANULE_SHIFT:L2_ADDRESS_BITS]


def read_bytes(config: Config) -> int:
    """What one read gives. It shrinks with the port to DRAM, but keeps the planar engine fed."""
    for_cores = min(2 * config.port_bytes - GRANULE_BYTES, _SEGMENT_BYTES)
    for_planar = 4 * config.planar_elements + GRANULE_BYTES * (config.pool_taps > 1)
    return max(for_cores, for_planar)


def read_latency(config: Config) -> int:
    return 2 + config.short_paths


def l2_read_port(config: Config) -> wiring.Signature:
    """The request is any byte address, and the response the bytes from there on."""
    return wiring.Signature(
        {
            "request": Out(stream.Signature(L2_ADDRESS_BITS)),
            "response": In(stream.Signature(8 * read_bytes(config), always_ready=True)),
        }
    )


def l2_write_layout(config: Config) -> data.StructLayout:
    """One write holds a piece of a line, or a beat."""
    size = max(config.port_bytes, 2 * config.beat_elements)
    return data.StructLayout(
        {
            "data": Doc(8 * size, "from the start of the granule on"),
            "strobe": Doc(size, "a bit for each byte to write"),
            "granule": Doc(GRANULE_ADDRESS_BITS, "the byte address over 16"),
        }
    )


class L2(wiring.Component):
    """Banks of 16-byte granules, interleaved by address: the fewest that serve any one access.

    Each cycle it takes one request from `reads` and one from `writes`; a lower index wins.
    With `short_paths` the writer is chosen by the requests of the cycle before.
    Addresses wrap. A read answers after `read_latency` cycles, and sees every write that was taken
    two or more cycles before it.
    """

    def __init__(self, config: Config, *, readers: int = 1, writers: int = 1) -> None:
        self.config = config
        self._write = l2_write_layout(config)
        reach = max(read_bytes(config) + GRANULE_BYTES, self._write["strobe"].width)
        self._bank_bits = ceil_log2(reach) - GRANULE_SHIFT
        self.rows = config.l2_bytes // GRANULE_BYTES >> self._bank_bits
        super().__init__(
            {
                "reads": In(l2_read_port(config)).array(readers),
                "writes": In(stream.Signature(self._write)).array(writers),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        banks = []
        for index in range(1 << self._bank_bits):
            banks.append(Sram(width=_GRANULE_BITS, depth=self.rows, granularity=BYTE_BITS))
            m.submodules[f"bank{index}"] = banks[-1]
        self._write_port(m, banks)
        self._read_port(m, banks)
        written = popcount(m, Cat(bank.write_enable.any() for bank in banks), name="written")
        granules = written + banks[0].read_enable * len(banks)
        _GRANULES.add(m, registered(m, "granules", granules, "read and written a cycle ago"))
        return m

    def _write_port(self, m: Module, banks: list[Sram]) -> None:
        writing = Signal(Doc(1, "`write` goes to the banks"))
        write = Signal(self._write, reset_less=True)
        asking = Cat(port.valid for port in self.writes)
        ready = Cat(port.ready for port in self.writes)
        unrivalled = Cat(~asking[:index].any() for index in range(len(asking)))
        if self.config.short_paths:  # the writers lie far apart
            with m.If(asking.any()):
                m.d.sync += ready.eq(asking & unrivalled)
            takes = ready
        else:
            m.d.comb += ready.eq(unrivalled)
            takes = asking & ready
        m.d.sync += writing.eq((asking & ready).any())
        for port, taken in zip(self.writes, takes, strict=True):
            with m.If(taken):
                m.d.sync += write.eq(port.payload)

        part_bits = exact_log2(len(write.strobe) // GRANULE_BYTES)
        for index, bank in enumerate(banks):
            ahead = (index - write.granule)[: self._bank_bits]
            ahead = named(m, f"bank{index}_ahead", ahead, "granules after the write's first")
            part = ahead[:part_bits]
            m.d.comb += [
                wrap(bank.write_address, (write.granule + part)[self._bank_bits :]),
                bank.write_data.eq(write.data.word_select(part, _GRANULE_BITS)),
            ]
            with m.If(writing & (ahead == part)):
                m.d.comb += bank.write_enable.eq(write.strobe.word_select(part, GRANULE_BYTES))

    def _read_port(self, m: Module, banks: list[Sram]) -> None:
        row_shift, width = GRANULE_SHIFT + self._bank_bits, len(self.reads[0].response.payload)
        short_paths = self.config.short_paths
        address = Signal(Doc(L2_ADDRESS_BITS, "of the read that is granted"))
        offset = Signal(Doc(row_shift, "its first byte's place across the banks"), reset_less=True)
        aligned = Signal(Doc(width, "its bytes, in order"), reset_less=True)
        granted = Signal(Doc(len(self.reads), "a bit for the port whose read is taken"))
        asking = Cat(port.request.valid for port in self.reads)
        for index, port in enumerate(self.reads):
            m.d.comb += [
                port.request.ready.eq(~asking[:index].any()),
                port.response.payload.eq(aligned),
            ]
            m.d.comb += granted[index].eq(port.request.valid & port.request.ready)
            with m.If(granted[index]):
                m.d.comb += address.eq(port.request.payload)
        if short_paths:
            address = registered(m, "bank_address", address, "of the read that the banks get")
            granted = registered(m, "addressing", granted, "a bit for its port")
        reading = registered(m, "reading", granted, "a bit for the port whose read is in the banks")
        m.d.sync += Cat(port.response.valid for port in self.reads).eq(reading)

        for index, bank in enumerate(banks):
            passed = address[GRANULE_SHIFT:row_shift] > index
            m.d.comb += [
                bank.read_enable.eq(granted.any()),
                wrap(bank.read_address, address[row_shift:] + passed),
            ]
        row = named(m, "row", Cat(bank.read_data for bank in banks), "what the banks read")
        m.d.sync += offset.eq(address[:row_shift])
        with m.If(reading.any()):
            first_bit = offset.shift_left(exact_log2(BYTE_BITS))
            m.d.sync += aligned.eq(bits_from(Cat(row, row), first_bit, width, staged=short_paths))
