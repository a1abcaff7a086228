import pytest
from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.bus.axi import Axi, AxiLite, Response
from anesim.testbench import (
    AxiLiteManager,
    AxiMemory,
    AxiMonitor,
    BenchTimeout,
    Mismatch,
    Sink,
    Source,
)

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


def request(channel, **fields):
    return channel, {"addr": 0x100, **BURST, **fields}


WRITTEN = [request("aw", id=1), ("w", {"last": 1})]


def play(bench, script):
    """Each step is one cycle, with a transfer on the channels that it names."""

    async def main():
        for channels, payload in script:
            channels = channels.split()
            sides = [(bench.dut.m, bench.dut.s)[:: 1 if name in "br" else -1] for name in channels]
            transfers = []
            for name, (sender, receiver) in zip(channels, sides, strict=True):
                transfers += [Source(bench, sender[name]).send(payload)]
                transfers += [Sink(bench, receiver[name]).receive()]
            await bench.gather(*transfers)

    bench.run(main())


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([request("aw", burst=3)], "reserved type 3"),
        ([request("ar", size=7)], "beats of 128 bytes on a bus of 64"),
        ([request("ar", burst=0, len=16)], "is fixed, and has 17 beats"),
        ([request("ar", burst=2, len=2)], "wraps, and has 3 beats"),
        ([request("aw", burst=2, len=1, addr=4)], "not aligned"),
        ([request("aw", len=1), ("w", {"last": 1})], "wlast is 1 on beat 1 of 2"),
        ([("w", {"last": 1}), request("aw", len=1)], "wlast is 1 on beat 1 of 2"),
        ([request("aw"), ("w", {})], "wlast is 0 on beat 1 of 1"),
        ([request("aw", addr=2), ("w", {"last": 1, "strb": 6})], "wstrb is 0x6"),
        ([request("aw", size=1, len=1), ("w", {}), ("w", {"last": 1, "strb": 3})], "only set 0xc"),
        ([("b", {})], "no write has given"),
        ([request("aw"), ("b", {})], "no write has given"),
        ([*WRITTEN, ("b", {"id": 2})], "with ID 2, but no write"),
        ([*WRITTEN, ("b", {"id": 1}), ("b", {"id": 1})], "cycle 3: .* no write"),
        ([*WRITTEN, ("b", {"id": 1, "resp": 1})], "bresp is EXOKAY"),
        ([("r", {"last": 1})], "no read has asked"),
        ([("ar r", {})], "no read has asked"),
        ([request("ar", len=1), ("r", {"last": 1})], "rlast is 1 on beat 1 of 2"),
        ([request("ar"), ("r", {})], "rlast is 0 on beat 1 of 1"),
    ],
)
def test_the_monitor_holds_both_sides_to_the_rules(open_bench, script, message):
    bench = open_bench(wire(Axi))
    AxiMonitor(bench, bench.dut.m)
    with pytest.raises(Mismatch, match=message):
        play(bench, script)


def test_the_monitor_allows_what_axi_allows(open_bench):
    bench = open_bench(wire(Axi), budget=5)
    monitor = AxiMonitor(bench, bench.dut.m)
    wrapping = [request("aw", burst=2, len=1, size=2, addr=0xFFC), ("w", {"strb": 0xF << 60})]
    wrapping += [("w", {"strb": 0xF << 56, "last": 1}), ("b", {})]
    reads = [request("ar", burst=0, len=1, addr=0xFC0), request("ar", id=1, addr=0xFFF)]
    play(bench, [*wrapping, *reads, ("r", {}), ("r", {"id": 1, "last": 1})])
    with pytest.raises(BenchTimeout, match="the requests on m to be answered"):
        bench.run(monitor.idle())
    monitor = AxiMonitor(bench, bench.dut.m)
    play(bench, [request("ar")])
    bench.run(bench.reset())
    bench.run(monitor.idle())


def test_a_lite_response_needs_a_request_even_if_nobody_takes_it(open_bench):
    bench = open_bench(wire(AxiLite))
    AxiMonitor(bench, bench.dut.m)
    bench.dut.m.bvalid.value = 1
    with pytest.raises(Mismatch, match="offers a response, but no write"):
        bench.run(bench.tick())


def test_the_monitor_says_when_it_has_missed_cycles_of_a_burst(open_bench):
    bench = open_bench(wire(Axi))
    AxiMonitor(bench, bench.dut.m)
    play(bench, [request("ar")])
    bench.engine.step(3)
    with pytest.warns(UserWarning, match="cannot pair requests with responses"):
        play(bench, [("r", {"id": 9})])
