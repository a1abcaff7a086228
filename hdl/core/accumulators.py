"""A lane's accumulators and their adders."""

from typing import NamedTuple

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data, memory
from amaranth.utils import exact_log2

from ..config import Config
from ..doc import Doc
from ..logic import named

__all__ = ["Accumulators", "Addend"]


class Addend(NamedTuple):
    """The number `bits + carry`, in two's complement."""

    bits: Value
    carry: Value
    negative: Value
    too_big: Value | int  # it is out of range on its own


class _Flags(data.Struct):
    overflowed: Doc(1, "the sum has left its range, and its bits mean nothing")
    negative: Doc(1, "it left at the lower end")


class _Entry(NamedTuple):
    sum: Value
    flags: _Flags

    def saturated(self) -> Value:
        most_negative = 1 << len(self.sum) - 1
        limit = Mux(self.flags.negative, most_negative, most_negative - 1)
        return Mux(self.flags.overflowed, limit, self.sum).as_signed()


class Accumulators:
    """Builds two banks of accumulators into a lane's module, which steps the one at `index`.

    They are register files, not SRAMs: a sum is read and written back in one cycle. The even and
    the odd accumulators lie in files of their own, so that a pair of integer products needs only
    one write port in each, which is all that an FPGA's LUT RAM has. A sum saturates as it is
    read, which keeps that step out of the loop.
    """

    def __init__(self, m: Module, config: Config, *, bank: Value, index: Value) -> None:
        self._m, self._index_bits = m, exact_log2(config.accumulators)
        self._files = []
        for parity in "even", "odd":
            sums = memory.Memory(shape=config.sum_bits, depth=config.accumulators, init=[])
            flags = memory.Memory(shape=_Flags, depth=config.accumulators, init=[])
            m.submodules[f"{parity}_sums"], m.submodules[f"{parity}_flags"] = sums, flags
            self._files.append((sums, flags))
        self._row, self._is_odd = self._row_of(bank, index), index[0]
        even, self._odd = self._entries(self._row, "stepped")
        self.addressed = _either(self._is_odd, self._odd, even)

    def add(
        self,
        *,
        enable: Value,
        clear: Value,
        addend: Addend,
        pair: Value,
        pair_clear: Value,
        pair_addend: Addend,
    ) -> None:
        """Adds to the `addressed` accumulator and, for a `pair`, to the odd one after it."""
        first, first_flagged = self._sum("accumulator", self.addressed, clear, addend)
        second, second_flagged = self._sum("pair_accumulator", self._odd, pair_clear, pair_addend)
        even = enable & ~self._is_odd, first, first_flagged
        odd_flagged = Mux(pair, second_flagged, first_flagged)
        odd = enable & self._is_odd | pair, _either(pair, second, first), odd_flagged
        for files, (writes, entry, flagged) in zip(self._files, (even, odd), strict=True):
            for file, value, en in zip(files, entry, (writes, writes & flagged), strict=True):
                port = file.write_port()
                self._m.d.comb += [port.en.eq(en), port.addr.eq(self._row), port.data.eq(value)]

    def read(self, *, bank: Value, index: Value) -> tuple[Value, Value]:
        """Any accumulator's sum, and whether it has overflowed."""
        even, odd = self._entries(self._row_of(bank, index), "read")
        entry = _either(index[0], odd, even)
        return entry.saturated(), entry.flags.overflowed

    def _row_of(self, bank: Value, index: Value) -> Value:
        return Cat(index[1 : self._index_bits], bank)

    def _entries(self, row: Value, name: str) -> list[_Entry]:
        m, entries = self._m, []
        for parity, files in zip(("even", "odd"), self._files, strict=True):
            sums, flags = (file.read_port(domain="comb") for file in files)
            m.d.comb += [sums.addr.eq(row), flags.addr.eq(row)]
            total = named(m, f"{name}_{parity}_sum", sums.data, "as it is stored")
            entries.append(_Entry(total, flags.data))
        return entries

    def _sum(self, name: str, old: _Entry, clear: Value, addend: Addend) -> tuple[_Entry, Value]:
        """The new entry, and whether its flags are written: at a clear or the first overflow."""
        m, negative = self._m, addend.negative
        before = named(m, f"{name}_before", Mux(clear, 0, old.sum), "the sum so far")
        total = (before + addend.bits + addend.carry)[: len(before)]
        total = named(m, f"{name}_total", total, "the new sum, unless it overflows")
        stuck = named(m, f"{name}_stuck", old.flags.overflowed & ~clear, "it has overflowed before")
        wraps = ((total ^ before) & (total ^ negative.replicate(len(total))))[-1]
        overflows = named(
            m, f"{name}_overflows", addend.too_big | wraps, "this term takes it out of range"
        )
        new = _Entry(total, _Flags(Cat(overflows, negative)))
        kept = _either(stuck, old, new).saturated()
        named(m, name, kept, "the new sum, if the step is enabled")
        # Selectors in place of gates let a simulator skip the old flags of most steps.
        return new, Mux(clear, 1, Mux(overflows, ~old.flags.overflowed, 0))


def _either(condition: Value, chosen: _Entry, other: _Entry) -> _Entry:
    flags = _Flags(Mux(condition, chosen.flags, other.flags))
    return _Entry(Mux(condition, chosen.sum, other.sum), flags)
