"""Both AXI ports keep the handshake rules, and no burst crosses a 4 KiB boundary.

The three real readers drive the bus master. The solver chooses their work and the memory's answers.

A stalled channel keeps its valid and payload, and each write address has exactly one beat. This
assumes that the `Tuning` limits are in range and that writes are aligned. There are two kernel
streams, and the data in line buffers is arbitrary.

On the host's port, no request gets two responses and no response comes unasked, if the host holds a
stalled AW or W.
"""

from typing import Any

from amaranth.hdl import Cat, Signal, Value
from amaranth.lib import wiring

from anesim.hdl.bus.master import BusMaster
from anesim.hdl.bus.ports import LINE_SHIFT
from anesim.hdl.config import MAX_BURST_LINES, Config
from anesim.hdl.control.fetcher import Fetcher
from anesim.hdl.control.host_port import HostPort
from anesim.hdl.dma.kernel import KernelDma
from anesim.hdl.dma.kernel_fetcher import KernelBurst
from anesim.hdl.dma.tile_source import TileDmaSource

from .harness import Harness

DEPTH = 2

_CONFIG = Config(cores=2, lanes=8)


def build(h: Harness) -> None:
    _master(h)
    _slave(h)


def _holds(h: Harness, port: Any, channel: str, *names: str) -> Value:
    """Whether a channel that was stalled still offers the same payload."""
    valid, ready = (getattr(port, f"{channel}{name}") for name in ("valid", "ready"))
    payload = Cat(getattr(port, f"{channel}{name}") for name in names)
    return ~h.past(valid & ~ready) | (valid & (payload == h.past(payload)))


def _fits_its_page(line: Value, lines: Value) -> Value:
    return (lines >= 1) & (lines <= MAX_BURST_LINES) & (line[:6] + lines <= 64)


def _master(h: Harness) -> None:
    m = h.m
    bus = h.add("bus", BusMaster(_CONFIG))
    fetcher = h.add("fetcher", Fetcher())
    kernel = h.add("kernel", KernelDma(_CONFIG))
    tile = h.add("tile", TileDmaSource(_CONFIG))
    wiring.connect(m, fetcher.read, bus.control)
    wiring.connect(m, kernel.dram, bus.kernel)
    wiring.connect(m, tile.dram, bus.tile)
    for tuning in kernel.tuning, tile.tuning:  # as the tuning registers guarantee
        h.assume((tuning.burst_lines != 0) & (tuning.burst_lines <= MAX_BURST_LINES))
        h.assume((tuning.kernel_in_flight != 0) & (tuning.tile_in_flight != 0))

    h.assume(bus.result.write.payload.address[:LINE_SHIFT] == 0)  # a piece is a whole line here

    axi = bus.m_axi
    h.prove(_holds(h, axi, "ar", "id", "addr", "len", "size", "burst"))
    h.prove(_holds(h, axi, "aw", "id", "addr", "len", "size", "burst"))
    h.prove(_holds(h, axi, "w", "data", "strb", "last"))
    for valid, address, length in (
        (axi.arvalid, axi.araddr, axi.arlen),
        (axi.awvalid, axi.awaddr, axi.awlen),
    ):
        with m.If(valid):
            h.prove(address[:12] + 64 * (length + 1) <= 4096)

    # Every write address has exactly one beat of data.
    addresses_ahead = Signal(range(-2, 2))
    m.d.sync += addresses_ahead.eq(
        addresses_ahead + (axi.awvalid & axi.awready) - (axi.wvalid & axi.wready & axi.wlast)
    )
    h.prove(addresses_ahead == axi.wvalid - axi.awvalid)

    # Invariants: the bursts that wait in the engines' registers fit too.
    h.prove(fetcher.read.request.payload.length == 0)
    for engine in kernel, tile:
        request = engine.dram.request
        with m.If(request.valid):
            burst = request.payload
            h.prove(_fits_its_page(burst.line, burst.length + 1))
    for core in range(_CONFIG.cores):
        with m.If(h.inside(f"kernel.fetchers.fetcher{core}.request.valid")):
            burst = KernelBurst(h.inside(f"kernel.fetchers.fetcher{core}.request.payload"))
            h.prove(_fits_its_page(burst.line, burst.lines))

    ends_page = axi.araddr[:12] + 64 * (axi.arlen + 1) == 4096
    h.cover(h.past(axi.arvalid & ~axi.arready) & ends_page & (axi.arlen == 2))
    h.cover((addresses_ahead == -1) & h.past(addresses_ahead == -1))


def _slave(h: Harness) -> None:
    m = h.m
    axi = h.add("host_port", HostPort({"target": [range(0x1000, 0x2000)]})).s_axil
    h.assume(_holds(h, axi, "aw", "addr") & _holds(h, axi, "w", "data", "strb"))
    h.prove(_holds(h, axi, "b", "resp"))
    h.prove(_holds(h, axi, "r", "data", "resp"))

    # One response for each request, and none unasked.
    writes_owed, reads_owed = Signal(3), Signal(3)
    written = axi.awvalid & axi.awready
    m.d.sync += [
        writes_owed.eq(writes_owed + written - (axi.bvalid & axi.bready)),
        reads_owed.eq(reads_owed + (axi.arvalid & axi.arready) - (axi.rvalid & axi.rready)),
    ]
    h.prove(written == (axi.wvalid & axi.wready))
    h.prove(writes_owed == axi.bvalid)
    h.prove(reads_owed == axi.rvalid + h.inside("host_port.reading"))

    h.cover((reads_owed == 2) & h.past(axi.bvalid & ~axi.bready))
