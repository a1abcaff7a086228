import random

import pytest

from anesim.hdl.config import Config
from anesim.hdl.l2.memory import L2
from anesim.testbench import Monitor, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

SIZE = 4096


def small_l2():
    return L2(Config(l2_bytes=SIZE), readers=2, writers=2)


def test_writes_and_reads_at_every_alignment(open_bench):
    bench, rng = open_bench(small_l2), random.Random(0)
    contents = bytearray(SIZE)
    writes = []
    for _ in range(150):
        granule, line, strobe = rng.randrange(60), rng.randbytes(64), rng.getrandbits(64)
        writes.append(
            {"granule": granule, "data": int.from_bytes(line, "little"), "strobe": strobe}
        )
        for index, byte in enumerate(line):
            if strobe >> index & 1:
                contents[16 * granule + index] = byte
    addresses = [*range(128), *rng.sample(range(1000), 40)]
    answers = Monitor(bench, bench.dut.reads[1].response)

    async def main():
        await Source(bench, bench.dut.writes[1]).send_all(writes)
        await bench.tick()
        await Source(bench, bench.dut.reads[1].request).send_all(addresses)
        await bench.tick(2)

    bench.run(main())
    got = [transfer.payload.to_bytes(96, "little") for transfer in answers.transfers]
    assert got == [contents[address : address + 96] for address in addresses]
    assert bench.cycle == len(writes) + 1 + len(addresses) + 2


def test_the_lower_port_wins_and_each_gets_its_own_answer(open_bench):
    bench = open_bench(small_l2)
    ports = [bench.dut.reads[index] for index in range(2)]
    answers = [Monitor(bench, port.response) for port in ports]

    async def main():
        await bench.gather(*(Source(bench, port.request).send_all([0, 16]) for port in ports))
        await bench.tick(2)

    bench.run(main())
    assert [[t.cycle for t in monitor.transfers] for monitor in answers] == [[2, 3], [4, 5]]
