"""The timing of the memory around the chip, in Amaranth so that every engine shares it."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, fifo, memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...hdl.bus.axi import AXI_ID_BITS, Response, axi_signature
from ...hdl.bus.ports import LINE_ADDRESS_BITS, LINE_BITS, LINE_SHIFT, count_pieces
from ...hdl.config import LINE_BYTES, PAGE_BYTES, Config
from ...hdl.logic import minimum

__all__ = [
    "MEMORY_PORTS",
    "PAGES_PER_ROW",
    "STALL_SCALE",
    "MemoryTiming",
    "timing_inputs",
]

PAGES_PER_ROW = 64  # of the page table, which has one bit for each
STALL_SCALE = 256

_PAGE_ROWS = (1 << 32) // (PAGE_BYTES * PAGES_PER_ROW)
_FULL_RATE = 1 << 20  # a line in every cycle
_READ_PIPELINE = 3  # cycles from serving a line to offering it

MEMORY_PORTS = {
    "latency": In(12),  # cycles from a request to its first line, or a write to its answer; >= 4
    "read_rate": In(range(_FULL_RATE + 1)),  # lines per cycle, times 2^20
    "write_rate": In(range(_FULL_RATE + 1)),
    "stall_rate": In(range(STALL_SCALE)),  # each channel pauses in this many cycles out of 256
    "stall_seed": In(32),
    "map_write": In(1),  # replaces one row of the page table, which a reset leaves alone
    "map_row": In(range(_PAGE_ROWS)),
    "map_pages": In(PAGES_PER_ROW),
    "store_read": Out(1),
    "store_read_line": Out(LINE_ADDRESS_BITS),
    "store_read_data": In(LINE_BITS),  # in the cycle after `store_read`
    "store_write": Out(1),
    "store_write_line": Out(LINE_ADDRESS_BITS),
    "store_write_data": Out(LINE_BITS),
    "store_write_strobe": Out(LINE_BYTES),
}


def timing_inputs(config: Config) -> dict[str, int]:
    """The values of the ports that give the memory `config`'s latency and bandwidth."""
    lines_per_cycle = config.memory_gbps / config.clock_ghz / LINE_BYTES
    rate = min(round(lines_per_cycle * _FULL_RATE), _FULL_RATE)
    return {"latency": config.memory_latency, "read_rate": rate, "write_rate": rate}


class _Burst(data.Struct):
    arrival: 32
    line: LINE_ADDRESS_BITS
    id: AXI_ID_BITS


class _Beat(data.Struct):
    id: AXI_ID_BITS
    mapped: 1
    last: 1


class _Answer(data.Struct):
    arrival: 32
    id: AXI_ID_BITS
    mapped: 1


class MemoryTiming(wiring.Component):
    """An AXI4 memory without the bytes: those are behind the `store_*` ports.

    Reads are served in order, each no sooner than `latency` cycles after its request and no faster
    than `read_rate`. Writes are single transfers, taken no faster than `write_rate` and answered
    `latency` cycles later. A line in an unmapped page gets DECERR and never reaches the store.
    Through a port of fewer than 64 `port_bytes`, a line is read in pieces.
    """

    def __init__(self, *, port_bytes: int = LINE_BYTES) -> None:
        self.port_bytes, self._size = port_bytes, exact_log2(port_bytes)
        super().__init__({"axi": In(axi_signature(port_bytes)), **MEMORY_PORTS})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        now = Signal(32)
        m.d.sync += now.eq(now + 1)

        m.submodules.pages = pages = memory.Memory(shape=PAGES_PER_ROW, depth=_PAGE_ROWS, init=[])
        load = pages.write_port()
        m.d.comb += [
            load.en.eq(self.map_write),
            load.addr.eq(self.map_row),
            load.data.eq(self.map_pages),
        ]

        flowing = self._flowing(m)
        self._read(m, now, pages, flowing)
        self._write(m, now, pages, flowing)
        return m

    def _flowing(self, m: Module) -> dict[str, Signal]:
        """For each channel, whether it escapes a random stall in this cycle."""
        noise = Signal(64, init=0x9E3779B97F4A7C15)
        first, second = Signal(64), Signal(64)
        m.d.comb += [  # Marsaglia's xorshift, with the seed mixed into every step
            first.eq(noise ^ noise.shift_left(13)),
            second.eq(first ^ first.shift_right(7)),
        ]
        with m.If(self.stall_rate != 0):  # or else all that it feeds would be simulated for nothing
            m.d.sync += noise.eq(second ^ second.shift_left(17) ^ self.stall_seed)

        flowing = {name: Signal(name=f"{name}_flowing") for name in ("ar", "r", "aw", "w", "b")}
        for index, signal in enumerate(flowing.values()):
            m.d.comb += signal.eq(noise.word_select(index, 8) >= self.stall_rate)
        return flowing

    def _read(
        self, m: Module, now: Signal, pages: memory.Memory, flowing: dict[str, Signal]
    ) -> None:
        axi = self.axi
        arriving, burst = Signal(_Burst), Signal(_Burst)
        length, served = Signal.like(axi.arlen), Signal.like(axi.arlen)
        m.submodules.bursts = bursts = fifo.SyncFIFO(width=len(Cat(burst, length)), depth=1024)
        m.d.comb += [
            arriving.arrival.eq(now),
            arriving.line.eq(axi.araddr[LINE_SHIFT:]),
            arriving.id.eq(axi.arid),
            axi.arready.eq(bursts.w_rdy & flowing["ar"]),
            bursts.w_en.eq(axi.arvalid & axi.arready),
            bursts.w_data.eq(Cat(arriving, axi.arlen[LINE_SHIFT - self._size :])),
            Cat(burst, length).eq(bursts.r_data),
        ]

        asked, fetched, offered = Signal(_Beat), Signal(_Beat), Signal(_Beat)
        asked_valid, fetched_valid = Signal(), Signal()
        contents = Signal(LINE_BITS)
        m.submodules.beats = beats = fifo.SyncFIFO(width=len(Cat(contents, offered)), depth=4)

        serve = Signal()
        line = Signal(LINE_ADDRESS_BITS)
        due = (now - burst.arrival + _READ_PIPELINE)[:32] >= self.latency
        room = beats.level + asked_valid + fetched_valid < beats.depth
        allowed = _throttle(m, self.read_rate, serve, name="read_credit")
        mapped = _is_mapped(m, pages, line)
        m.d.comb += [
            line.eq(burst.line + served),
            serve.eq(bursts.r_rdy & due & room & allowed & flowing["r"]),
            bursts.r_en.eq(serve & (served == length)),
        ]
        with m.If(serve):
            m.d.sync += [
                served.eq(Mux(bursts.r_en, 0, served + 1)),
                self.store_read_line.eq(line),
                asked.id.eq(burst.id),
                asked.mapped.eq(mapped),
                asked.last.eq(bursts.r_en),
            ]
        m.d.sync += [
            self.store_read.eq(serve & mapped),
            asked_valid.eq(serve),
            fetched_valid.eq(asked_valid),
            fetched.eq(asked),
        ]

        piece, ends_line = count_pieces(m, "piece", self.port_bytes, axi.rvalid & axi.rready)
        m.d.comb += [
            beats.w_en.eq(fetched_valid),
            beats.w_data.eq(Cat(Mux(fetched.mapped, self.store_read_data, 0), fetched)),
            beats.r_en.eq(ends_line),
            Cat(contents, offered).eq(beats.r_data),
            axi.rdata.eq(contents.word_select(piece, len(axi.rdata))),
            axi.rvalid.eq(beats.r_rdy),
            axi.rid.eq(offered.id),
            axi.rlast.eq(offered.last & piece.all()),
            axi.rresp.eq(Mux(offered.mapped, Response.OKAY, Response.DECERR)),
        ]

    def _write(
        self, m: Module, now: Signal, pages: memory.Memory, flowing: dict[str, Signal]
    ) -> None:
        axi = self.axi
        arriving, answer = Signal(_Answer), Signal(_Answer)
        m.submodules.answers = answers = fifo.SyncFIFO(width=len(Cat(answer)), depth=2048)

        # An address that comes before its data waits here.
        held = Signal()
        held_address, held_id = Signal.like(axi.awaddr, name="held_address"), Signal(AXI_ID_BITS)
        address = Signal.like(axi.awaddr, name="write_address")
        line, pieces = address[LINE_SHIFT:], LINE_BYTES // self.port_bytes
        addressed, written = Signal(), Signal()
        allowed = _throttle(m, self.write_rate, written, name="write_credit", pieces=pieces)
        m.d.comb += [
            axi.awready.eq(~held & flowing["aw"]),
            addressed.eq(held | (axi.awvalid & axi.awready)),
            axi.wready.eq(addressed & allowed & answers.w_rdy & flowing["w"]),
            written.eq(axi.wvalid & axi.wready),
            address.eq(Mux(held, held_address, axi.awaddr)),
            arriving.arrival.eq(now),
            arriving.id.eq(Mux(held, held_id, axi.awid)),
            arriving.mapped.eq(_is_mapped(m, pages, line)),
            answers.w_en.eq(written),
            answers.w_data.eq(arriving),
            answer.eq(answers.r_data),
        ]
        m.d.sync += [
            held.eq(addressed & ~written),
            held_address.eq(address),
            held_id.eq(arriving.id),
            self.store_write.eq(written & arriving.mapped),
        ]
        with m.If(written):
            m.d.sync += [
                self.store_write_line.eq(line),
                self.store_write_data.eq(axi.wdata.replicate(pieces)),
                self.store_write_strobe.eq(
                    axi.wstrb << self.port_bytes * address[self._size : LINE_SHIFT]
                ),
            ]

        due = (now - answer.arrival + 1)[:32] >= self.latency
        with m.If(~axi.bvalid | axi.bready):
            m.d.comb += answers.r_en.eq(answers.r_rdy & due & flowing["b"])
            m.d.sync += [
                axi.bvalid.eq(answers.r_en),
                axi.bid.eq(answer.id),
                axi.bresp.eq(Mux(answer.mapped, Response.OKAY, Response.DECERR)),
            ]


def _throttle(m: Module, rate: Value, spend: Value, *, name: str, pieces: int = 1) -> Value:
    """Whether a line, or one of its `pieces`, may pass.

    Idle time earns nothing, so no job's cycles depend on the last's.
    """
    if pieces > 1:
        rate = minimum(rate * pieces, _FULL_RATE)
    credit = Signal(range(2 * _FULL_RATE), init=_FULL_RATE, name=name)
    allowed = credit >= _FULL_RATE
    with m.If(spend):
        m.d.sync += credit.eq(credit - _FULL_RATE + rate)
    with m.Else():
        m.d.sync += credit.eq(Mux(allowed, _FULL_RATE, credit + rate))
    return allowed


def _is_mapped(m: Module, pages: memory.Memory, line: Value) -> Value:
    page = line[exact_log2(PAGE_BYTES // LINE_BYTES) :]
    column_bits = exact_log2(PAGES_PER_ROW)
    row = pages.read_port(domain="comb")
    m.d.comb += row.addr.eq(page[column_bits:])
    return row.data.bit_select(page[:column_bits], 1)
