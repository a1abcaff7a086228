import pytest

from anesim.hdl.streams import Queue, Rejoin, Relay, Skid, Stage
from anesim.sim.simulator.engines.base import RtlAssertionError
from anesim.testbench import Monitor, Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

BUFFERS = {  # with the latency, and the cycles for each transfer
    "stage": (lambda: Stage(8), 1, 1),
    "relay": (lambda: Relay(8), 1, 2),
    "skid": (lambda: Skid(8), 0, 1),
    "register file": (lambda: Queue(8, depth=3), 1, 1),
    "memory": (lambda: Queue(8, depth=40), 2, 1),
}


def pass_through(bench, count, pause):
    dut = bench.dut
    entered, left = Monitor(bench, dut.i), Monitor(bench, dut.o)
    sending = Source(bench, dut.i, pause=pause).send_all(range(count))
    bench.run(bench.gather(sending, Sink(bench, dut.o, pause=pause).receive_many(count)))
    return entered.transfers, left.transfers


@pytest.mark.parametrize("name", BUFFERS)
def test_a_buffer_keeps_order_under_backpressure(open_bench, name):
    _, left = pass_through(open_bench(BUFFERS[name][0]), 200, pause=0.5)
    assert [transfer.payload for transfer in left] == list(range(200))


@pytest.mark.parametrize("name", BUFFERS)
def test_a_buffer_has_its_latency_and_throughput(open_bench, name):
    factory, latency, period = BUFFERS[name]
    _, left = pass_through(open_bench(factory), 50, pause=0)
    assert [transfer.cycle for transfer in left] == [latency + period * n for n in range(50)]


@pytest.mark.parametrize("pause", [0, 0.7])
def test_rejoin_never_loses_an_answer(open_bench, pause):
    bench = open_bench(lambda: Rejoin(8, 8, latency=3))
    dut = bench.dut

    async def pipeline():
        stages = [None] * 3
        while True:
            answer = stages.pop(0)
            dut.answer.valid.value = answer is not None
            dut.answer.payload.value = answer or 0
            await bench.settled()
            taken = dut.issue.valid.value and dut.issue.ready.value
            stages.append(255 - dut.issue.payload.value if taken else None)
            await bench.tick()

    bench.start(pipeline(), background=True)
    sending = Source(bench, dut.issue).send_all(range(60))
    _, got = bench.run(bench.gather(sending, Sink(bench, dut.o, pause=pause).receive_many(60)))
    assert got == [{"tag": tag, "answer": 255 - tag} for tag in range(60)]
    assert pause or bench.cycle == 60 + 4


def offer(bench, port, *offers):
    """Drives `port` with one offer a cycle, whatever `ready` says. None is no offer."""

    async def drive():
        for payload in offers:
            port.valid.value = payload is not None
            port.payload.value = payload or 0
            await bench.tick()

    bench.run(drive())


@pytest.mark.parametrize("instead", [None, 4])
@pytest.mark.parametrize("factory", [lambda: Stage(8), lambda: Queue(8, depth=1)])
def test_a_stalled_offer_must_hold_still(open_bench, factory, instead):
    bench = open_bench(factory)
    offer(bench, bench.dut.i, 1, 2, 2, 2)
    with pytest.raises(RtlAssertionError, match=r"test_streams:\d+ changed while stalled"):
        offer(bench, bench.dut.i, instead)


def test_an_arbiter_may_change_its_choice(open_bench):
    bench = open_bench(lambda: Stage(8, arbitrated=True))
    offer(bench, bench.dut.i, 1, 2, 3, None)
    assert bench.dut.o.payload.value == 1


def test_a_reserved_queue_must_not_overflow(open_bench):
    bench = open_bench(lambda: Queue(8, depth=2, reserved=True))
    offer(bench, bench.dut.i, 1, 1)
    with pytest.raises(RtlAssertionError, match="overflowed"):
        offer(bench, bench.dut.i, 1)


def test_an_answer_needs_a_tag(open_bench):
    bench = open_bench(lambda: Rejoin(8, 8, latency=3))
    with pytest.raises(RtlAssertionError, match="not issued"):
        offer(bench, bench.dut.answer, 1, None)
