import pytest

from anesim.hdl.config import Config
from anesim.hdl.dma.tile_destination import TileDmaDestination
from anesim.testbench import Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])


def write(line, start, size):
    """Bytes that hold their own offsets in the line."""
    contents = bytes(start) + bytes(range(start, start + size))
    strobe = (1 << size) - 1 << start
    return {"address": 64 * line, "data": int.from_bytes(contents, "little"), "strobe": strobe}


@pytest.mark.parametrize("pause", [0, 0.6])
def test_neighbouring_writes_share_a_line(open_bench, pause):
    bench = open_bench(lambda: TileDmaDestination(Config()))
    dut = bench.dut

    async def produce():
        writes = [
            write(5, 0, 32),
            write(5, 32, 32),
            write(6, 0, 2),
            write(5, 8, 2),
            write(5, 10, 4),
            write(5, 12, 4),
        ]
        writes[2]["data"] |= 0xFF << 504  # a byte without a strobe leaves as zero
        await Source(bench, dut.i, pause=pause).send_all(writes)
        dut.finish.value = 1

    async def main():
        _, lines = await bench.gather(
            produce(), Sink(bench, dut.dram.write, pause=pause).receive_many(4)
        )
        assert lines == [write(5, 0, 64), write(6, 0, 2), write(5, 8, 6), write(5, 12, 4)]
        await bench.tick(5)
        assert not dut.done.value, "the writes have not been acknowledged"
        dut.dram.idle.value = 1
        assert dut.done.value

    bench.run(main())
