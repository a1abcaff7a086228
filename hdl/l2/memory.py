"""The L2 memory and its two ports."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LINE_BITS
from ..config import GRANULE_BYTES, LINE_BYTES, Config
from ..logic import named, popcount
from ..sram import Sram

__all__ = ["ADDRESS_BITS", "L2", "READ_BITS", "READ_LATENCY", "L2ReadPort", "L2Write"]

ADDRESS_BITS = 21  # L2 is a ring: addresses wrap at 2 MiB
READ_BITS = 8 * 96  # 24 FP16 elements at stride 2
READ_LATENCY = 2

_BANKS = 8  # the fewest that hold READ_BITS at any alignment
_GRANULE_BITS = 8 * GRANULE_BYTES


class L2Write(data.Struct):
    """Up to 64 bytes, from a granule boundary."""

    data: LINE_BITS
    strobe: LINE_BYTES
    granule: 17


L2ReadPort = wiring.Signature(
    {
        "request": Out(stream.Signature(ADDRESS_BITS)),  # any byte address
        "response": In(stream.Signature(READ_BITS, always_ready=True)),
    }
)


class L2(wiring.Component):
    """Eight banks of 16-byte granules, interleaved by address.

    Each cycle it takes one request from `reads` and one from `writes`; a lower index wins.
    Addresses wrap. A read answers after two cycles, and sees every write that was taken two or
    more cycles before it. `granules` counts those that the banks read and write in a cycle.
    """

    def __init__(self, config: Config, *, readers: int = 1, writers: int = 1) -> None:
        self.rows = config.l2_bytes // (_BANKS * GRANULE_BYTES)
        super().__init__(
            {
                "reads": In(L2ReadPort).array(readers),
                "writes": In(stream.Signature(L2Write)).array(writers),
                "granules": Out(4),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        banks = [Sram(width=_GRANULE_BITS, depth=self.rows, granularity=8) for _ in range(_BANKS)]
        for index, bank in enumerate(banks):
            m.submodules[f"bank{index}"] = bank
        self._write_port(m, banks)
        self._read_port(m, banks)
        written = Cat(bank.write_enable.any() for bank in banks)
        m.d.sync += self.granules.eq(
            popcount(m, written, name="written") + banks[0].read_enable * _BANKS
        )
        return m

    def _write_port(self, m: Module, banks: list[Sram]) -> None:
        writing = Signal()
        write = Signal(L2Write, reset_less=True)
        asking = Cat(port.valid for port in self.writes)
        m.d.sync += writing.eq(asking.any())
        for index, port in enumerate(self.writes):
            m.d.comb += port.ready.eq(~asking[:index].any())
            with m.If(port.valid & port.ready):
                m.d.sync += write.eq(port.payload)

        for index, bank in enumerate(banks):
            word = named(m, f"bank{index}_word", (index - write.granule)[:3])
            m.d.comb += [
                bank.write_address.eq((write.granule + word)[3:]),
                bank.write_data.eq(write.data.word_select(word[:2], _GRANULE_BITS)),
            ]
            with m.If(writing & ~word[2]):
                m.d.comb += bank.write_enable.eq(write.strobe.word_select(word[:2], GRANULE_BYTES))

    def _read_port(self, m: Module, banks: list[Sram]) -> None:
        address = Signal(ADDRESS_BITS)
        offset = Signal(7, reset_less=True)
        aligned = Signal(READ_BITS, reset_less=True)
        reading = Signal(len(self.reads))
        asking = Cat(port.request.valid for port in self.reads)
        for index, port in enumerate(self.reads):
            m.d.comb += [
                port.request.ready.eq(~asking[:index].any()),
                port.response.payload.eq(aligned),
            ]
            granted = port.request.valid & port.request.ready
            with m.If(granted):
                m.d.comb += address.eq(port.request.payload)
            m.d.sync += [reading[index].eq(granted), port.response.valid.eq(reading[index])]

        for index, bank in enumerate(banks):
            m.d.comb += [
                bank.read_enable.eq(asking.any()),
                bank.read_address.eq(address[7:] + (address[4:7] > index)),
            ]
        row = named(m, "row", Cat(bank.read_data for bank in banks))
        m.d.sync += offset.eq(address)
        with m.If(reading.any()):
            m.d.sync += aligned.eq(Cat(row, row).bit_select(Cat(Const(0, 3), offset), READ_BITS))
