"""The loader against a memory with a latency, and a consumer that frees rows late."""

import random
from collections import deque

import pytest

from anesim.hdl.config import PROFILES
from anesim.hdl.dma.tile_loader import TileLoader
from anesim.hdl.registers import Format, Placement
from anesim.testbench import Monitor, Sink

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

DRAM = random.Random(0).randbytes(1 << 15)
GUARD = 0xA5
ROWS, CHANNELS, RING_ROWS, L2_BASE = 3, 2, 2, 48


async def memory(bench, latency, size):
    dut, due = bench.dut, deque()

    def accept(transfer):
        first = transfer.payload["line"]
        last = first + transfer.payload["length"]
        assert first // 64 == last // 64, "a burst crosses 4 KiB"
        starts = range(64 * first, 64 * (last + 1), size)
        due.extend((transfer.cycle + latency, start) for start in starts)

    Monitor(bench, dut.request).listeners.append(accept)
    bench.start(Sink(bench, dut.request, pause=0.3).receive_many(10_000), background=True)
    while True:
        dut.response.valid.value = ready = bool(due) and due[0][0] <= bench.cycle
        if ready:
            start = due.popleft()[1]
            dut.response.payload.value = int.from_bytes(DRAM[start : start + size], "little")
        await bench.tick()


@pytest.mark.parametrize(("base", "profile"), [(0, "m1"), (4096 - 128, "m1"), (4096 - 64, "fpga")])
@pytest.mark.parametrize(("width", "strip"), [(1, 16), (31, 32), (33, 48), (100, 48), (200, 208)])
def test_rows_arrive_whole_and_nothing_else_is_written(open_bench, base, profile, width, strip):
    config = PROFILES[profile]
    bench = open_bench(lambda: TileLoader(config))
    dut, l2 = bench.dut, bytearray([GUARD]) * 4096
    row_stride, channel_stride = 448, 448 * ROWS
    slot_channel = 2 * strip + 16
    slot_row = CHANNELS * slot_channel
    settings = {
        "sweep": {"groups": 1, "planes": 1, "strip_width": strip, "depth": 1},
        "sweep.x": {"output": width, "kernel": 1},
        "tuning": {"burst_lines": 4, "tile_in_flight": 100},
        "source": {"placement": Placement.DMA, "element": Format.FP16, "width": width}
        | {"channels": CHANNELS, "staged_channels": CHANNELS}
        | {"staged_rows": ROWS, "ring_rows": RING_ROWS},
        "source.dram": {"base": base, "row": row_stride, "channel": channel_stride},
        "source.l2": {"base": L2_BASE, "row": slot_row, "channel": slot_channel},
    }
    for port, fields in settings.items():
        for name, value in fields.items():
            bench.drive(f"{port}.{name}", value)

    def store(transfer):
        write = transfer.payload
        for index, byte in enumerate(write["data"].to_bytes(64, "little")):
            if write["strobe"] >> index & 1:
                l2[16 * write["granule"] + index] = byte

    async def consume():
        rows = [(x, y) for x in range(0, width, strip) for y in range(ROWS)]
        for sequence, (x, y) in enumerate(rows):
            await bench.until(lambda sequence=sequence: dut.ring.filled.value > sequence)
            await bench.tick(12)  # time enough for a loader that ignores the ring to overwrite it
            size = 2 * min(strip, width - x)
            for channel in range(CHANNELS):
                at = L2_BASE + sequence % RING_ROWS * slot_row + channel * slot_channel
                origin = base + channel * channel_stride + y * row_stride + 2 * x
                assert l2[at : at + size] == DRAM[origin : origin + size]
                l2[at : at + size] = [GUARD] * size
            dut.ring.freed.before.value = sequence + 1
        await bench.until(dut.done)

    Monitor(bench, dut.l2).listeners.append(store)
    bench.start(Sink(bench, dut.l2, pause=0.3).receive_many(10_000), background=True)
    bench.start(memory(bench, latency=9, size=config.port_bytes), background=True)
    bench.run(consume())
    assert set(l2) == {GUARD}
