import pytest
from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.bus.axi import Axi, AxiLite, Response
from anesim.testbench import AxiLiteManager, AxiMemory, AxiMonitor, Mismatch, Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

BURST = {"size": 6, "burst": 1}


def wire(signature):
    class Wire(wiring.Component):
        s: In(signature)
        m: Out(signature)

        def elaborate(self, platform):
            m = Module()
            wiring.connect(m, wiring.flipped(self.s), wiring.flipped(self.m))
            return m

    return Wire


def test_the_memory_honours_strobes_ids_and_unmapped_addresses(open_bench):
    bench = open_bench(wire(Axi))
    port = bench.dut.s
    memory = AxiMemory(bench, bench.dut.m, pause=0.4, mapped=lambda address: address < 0x2000)
    memory.memory.write(0x1000, b"\xee" * 512)
    monitor = AxiMonitor(bench, bench.dut.m)
    aw, w, ar = (Source(bench, port[name], pause=0.4) for name in ("aw", "w", "ar"))
    b, r = (Sink(bench, port[name], pause=0.4) for name in "br")

    async def main():
        await w.send({"data": 0x0201, "strb": 0b10})  # before its address
        await aw.send({"id": 5, "addr": 0x1000, "len": 1, **BURST})
        await w.send({"data": 0x03, "strb": 0b01, "last": 1})
        await bench.gather(aw.send({"addr": 0x2000, **BURST}), w.send({"strb": 1, "last": 1}))
        replies = await b.receive_many(2)
        for tag, address in (1, 0x1000), (2, 0x2000):
            await ar.send({"id": tag, "addr": address, "len": 7, **BURST})
        return replies, await r.receive_many(16)

    replies, beats = bench.run(main())
    assert replies == [{"id": 5, "resp": Response.OKAY}, {"id": 0, "resp": Response.DECERR}]
    good, bad = ([beat for beat in beats if beat["id"] == tag] for tag in (1, 2))
    assert [beat["data"] & 0xFFFF for beat in good] == [0x02EE, 0xEE03] + [0xEEEE] * 6
    assert [beat["last"] for beat in good] == [0] * 7 + [1]
    assert {beat["resp"] for beat in bad} == {Response.DECERR}
    assert beats not in (good + bad, bad + good)
    assert [transfer.payload for transfer in monitor.r.transfers] == beats


def test_the_monitor_catches_a_burst_across_4_kib(open_bench):
    bench = open_bench(wire(Axi))
    AxiMemory(bench, bench.dut.m)
    AxiMonitor(bench, bench.dut.m)
    bursts = [{"addr": address, "len": 1, **BURST} for address in (0xF80, 0xFC0)]
    with pytest.raises(Mismatch, match="cycle 1: the burst at 0xfc0 crosses 4 KiB"):
        bench.run(Source(bench, bench.dut.s.ar).send_all(bursts))


def test_the_lite_manager_moves_words_and_checks_responses(open_bench):
    bench = open_bench(wire(AxiLite))
    manager, port = AxiLiteManager(bench, bench.dut.s, pause=0.5), bench.dut.m

    async def subordinate():
        write = await bench.gather(Sink(bench, port.aw).receive(), Sink(bench, port.w).receive())
        assert write == [{"addr": 8}, {"data": 0xCAFE, "strb": 3}]
        await Source(bench, port.b).send({})
        for response in Response.OKAY, Response.SLVERR:
            request = await Sink(bench, port.ar).receive()
            await Source(bench, port.r).send({"data": request["addr"] + 1, "resp": response})

    async def main():
        bench.start(subordinate())
        await manager.write(8, 0xCAFE, strobe=3)
        assert await manager.read(0x40) == 0x41
        await manager.read(0x44)

    with pytest.raises(Mismatch, match="reading 0x44 gave SLVERR, expected OKAY"):
        bench.run(main())
