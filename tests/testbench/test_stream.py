import pytest
from amaranth.hdl import Module
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out

from anesim.testbench import (
    Bench,
    BenchTimeout,
    Mismatch,
    Monitor,
    Scoreboard,
    Sink,
    Source,
    open_engine,
)

on_amaranth = pytest.mark.parametrize("rtl_engine", ["amaranth"])


class Item(data.Struct):
    word: 8
    last: 1


class Queue(wiring.Component):
    i: In(stream.Signature(Item))
    o: Out(stream.Signature(Item))

    def elaborate(self, platform):
        m = Module()
        m.submodules.fifo = queue = fifo.SyncFIFO(width=9, depth=4)
        wiring.connect(m, wiring.flipped(self.i), queue.w_stream)
        wiring.connect(m, queue.r_stream, wiring.flipped(self.o))
        return m


class Wire(wiring.Component):
    i: In(stream.Signature(8))
    o: Out(stream.Signature(8))

    def elaborate(self, platform):
        m = Module()
        wiring.connect(m, wiring.flipped(self.i), wiring.flipped(self.o))
        return m


ITEMS = [{"word": word, "last": word % 2} for word in range(40)]


def pass_through(bench, items, expected, pause):
    async def main():
        scoreboard = Scoreboard(bench)
        scoreboard.expect(monitor, expected)
        bench.start(Source(bench, bench.dut.i, pause=pause).send_all(items))
        received = bench.start(Sink(bench, bench.dut.o, pause=pause).receive_many(len(items)))
        await scoreboard.drained()
        return await received

    monitor = Monitor(bench, bench.dut.o)
    return bench.run(main()), [transfer.cycle for transfer in monitor.transfers]


def test_without_pauses_one_payload_moves_in_each_cycle(open_bench):
    assert pass_through(open_bench(Queue), ITEMS, ITEMS, 0) == (ITEMS, list(range(1, 41)))


@on_amaranth
@pytest.mark.parametrize(("design", "items"), [(Queue, ITEMS), (Wire, list(range(40)))])
def test_pauses_slow_a_stream_repeatably_and_lose_nothing(open_bench, design, items):
    received, cycles = pass_through(open_bench(design), items, items, 0.6)
    assert received == items and cycles[-1] > 80
    assert pass_through(open_bench(design), items, items, 0.6) == (received, cycles)


@on_amaranth
@pytest.mark.parametrize(
    ("expected", "error", "message"),
    [
        (
            [{"last": 0}, {"word": 9}],
            Mismatch,
            r"cycle 2: o.payload.word is 0x1 \(1\), expected 0x9",
        ),
        (ITEMS[:3], Mismatch, "cycle 4: o carries .* expected nothing"),
        (ITEMS * 2, BenchTimeout, "for 40 more transfers on o"),
    ],
)
def test_the_scoreboard_finds_wrong_surplus_and_missing_transfers(
    open_bench, expected, error, message
):
    with pytest.raises(error, match=message):
        pass_through(open_bench(Queue, budget=20), ITEMS, expected, 0)


@on_amaranth
@pytest.mark.parametrize(("signal", "verb"), [("valid", "withdrew"), ("payload", "changed")])
def test_the_monitor_enforces_the_stream_rules(open_bench, signal, verb):
    bench = open_bench(Wire)

    async def main():
        Monitor(bench, bench.dut.o)
        bench.dut.i.valid.value = bench.dut.i.payload.value = 1
        await bench.tick(3)
        bench.dut.i[signal].value = 0
        await bench.tick()

    with pytest.raises(Mismatch, match=f"cycle 3: o {verb} a payload that was not taken"):
        bench.run(main())


@on_amaranth
def test_a_scoreboard_goes_on_checking_in_the_next_run(open_bench):
    bench = open_bench(Wire)
    Scoreboard(bench).expect(Monitor(bench, bench.dut.o), [1, 2])
    bench.dut.o.ready.value = 1
    source = Source(bench, bench.dut.i)
    bench.run(source.send(1))
    with pytest.raises(Mismatch, match="expected 0x2"):
        bench.run(source.send(99))


class QueueWithOwnReset(Queue):
    rst: In(1)


@on_amaranth
def test_a_monitor_follows_the_reset_and_not_a_port_named_rst(open_bench):
    bench = open_bench(QueueWithOwnReset)
    monitor = Monitor(bench, bench.dut.o)

    async def main():
        await Source(bench, bench.dut.i).send_all(ITEMS[:2])
        bench.dut.rst.value = 1
        await Sink(bench, bench.dut.o).receive()
        bench.dut.rst.value = 0
        await bench.tick(2)
        await bench.reset()  # which may withdraw the second item
        await bench.tick(2)

    bench.run(main())
    assert [transfer.payload for transfer in monitor.transfers] == ITEMS[:1]


@on_amaranth
def test_transfers_that_never_come_fail_the_run_that_expected_them(open_bench):
    bench = open_bench(Queue, budget=20)

    async def main(count):
        Scoreboard(bench).expect(Monitor(bench, bench.dut.o), ITEMS[:3])
        bench.dut.o.ready.value = 1
        await Source(bench, bench.dut.i).send_all(ITEMS[:count])

    with pytest.raises(BenchTimeout, match="still waits for 1 more transfers on o"):
        bench.run(main(2))
    bench = open_bench(Queue)
    bench.run(main(3))  # whose last transfer comes after it has returned


def test_transfers_expected_outside_a_run_are_due_when_the_engine_closes():
    message = "still expecting 2 more transfers on o, the first being 7"
    with pytest.raises(BenchTimeout, match=message), open_engine("amaranth", Wire) as engine:
        bench = Bench(engine)
        Scoreboard(bench).expect(Monitor(bench, bench.dut.o), [7, 8])
        bench.run(bench.tick())
