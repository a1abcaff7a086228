"""The row reader against NumPy's own padding, and against a ring that fills late."""

import numpy as np
import pytest

from anesim.hdl.config import PROFILES, Config
from anesim.hdl.l2.memory import read_bytes, read_latency
from anesim.hdl.l2.reader import RowReader
from anesim.hdl.registers import Format, PaddingMode, Placement
from anesim.testbench import Monitor, Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

ELEMENTS, MARGIN = 6, 20
CHANNELS, HEIGHT, WIDTH = 2, 3, 7
BASE, ROW, CHANNEL = 1024 - 32, 16, 48  # so the tensor passes the end of the ring
L2 = np.random.default_rng(0).integers(256, size=1024, dtype=np.uint8)
TYPES = {Format.FP16: ("<u2", 0xFC00), Format.INT8: ("i1", -128), Format.UINT8: ("u1", 0)}


@pytest.fixture(params=[Config(), PROFILES["fpga"]], ids=["whole", "in parts"])
def config(request):
    return request.param


@pytest.fixture
def bench(open_bench, configure, serve_l2, config):
    bench = open_bench(lambda: RowReader(config, tag=8, elements=ELEMENTS, strided=ELEMENTS))
    extents = {"channels": CHANNELS, "height": HEIGHT, "width": WIDTH, "element": Format.FP16}
    configure(bench, source=extents | {"l2": {"base": BASE, "row": ROW, "channel": CHANNEL}})
    serve_l2(bench, bench.dut.l2, L2, read_bytes(config), read_latency(config))
    return bench


def stored(format):
    dtype = np.dtype(TYPES[format][0])
    strides = CHANNEL, ROW, dtype.itemsize
    return np.ndarray((CHANNELS, HEIGHT, WIDTH), dtype, np.tile(L2, 2), BASE, strides).astype(int)


def read(bench, requests, pause=0):
    sending = Source(bench, bench.dut.i, pause=pause).send_all(requests)
    taking = Sink(bench, bench.dut.o, pause=pause).receive_many(len(requests))
    rows = bench.run(bench.gather(sending, taking))[1]
    return [
        [row[f"elements.{index}"] for index in range(request["count"])]
        for request, row in zip(requests, rows, strict=True)
    ]


@pytest.mark.parametrize("padding", PaddingMode, ids=lambda mode: mode.name)
def test_runs_are_padded_and_strided_in_every_format(bench, configure, padding):
    random = np.random.default_rng(padding)
    for format, (_, lowest) in TYPES.items():
        options = {"constant_values": lowest if padding == PaddingMode.NEUTRAL else 0}
        options = {"mode": "edge"} if padding == PaddingMode.EDGE else options
        padded = np.pad(stored(format), [(0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN)], **options)
        words = np.where(padded < 0, 0x8000 - padded, padded)  # an integer's sign and magnitude
        for stride in 1, 2:
            source = {"element": format, "padding": padding}
            configure(bench, source=source, sweep={"x.stride2": stride == 2})
            runs = random.integers(
                [0, -1, -MARGIN, 1], [CHANNELS, HEIGHT + 1, 10, 7], (12, 4)
            ).tolist()
            requests = [dict(zip(("channel", "y", "x", "count"), r, strict=True)) for r in runs]
            assert read(bench, requests, pause=0.2) == [
                words[c, y + MARGIN, x + MARGIN :: stride][:count].tolist()
                for c, y, x, count in runs
            ]


def test_one_request_a_cycle_after_eight(bench, config):
    rows = Monitor(bench, bench.dut.o)
    read(bench, [{"count": 1, "tag": tag} for tag in range(20)])
    assert [(row.cycle, row.payload["tag"]) for row in rows.transfers] == [
        (7 + 5 * config.short_paths + tag, tag) for tag in range(20)
    ]


def test_a_staged_row_is_awaited_found_in_its_slot_and_freed(bench, configure):
    dut = bench.dut
    configure(bench, source={"placement": Placement.DMA, "staged_rows": HEIGHT, "ring_rows": 2})

    async def fill():
        for filled in range(1, HEIGHT + 1):
            await bench.tick(20)
            assert dut.starved.value
            assert (dut.ring.freed.before.value, dut.ring.freed.everything.value) == (filled - 1, 0)
            dut.ring.filled.value = filled

    filling = bench.start(fill())
    requests = [{"y": y, "oldest_y": y, "count": 4, "last": y == HEIGHT - 1} for y in range(HEIGHT)]
    assert read(bench, requests) == stored(Format.FP16)[0, [0, 1, 0], :4].tolist()
    assert filling.done
    assert dut.ring.freed.everything.value
