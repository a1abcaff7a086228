"""The scheduler's offer, which takes several cycles to settle with `short_paths`."""

import pytest

from anesim.hdl.control.scheduler import Scheduler

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])


@pytest.mark.parametrize("short_paths", [False, True])
def test_no_offer_follows_an_old_priority(open_bench, configure, short_paths):
    bench = open_bench(lambda: Scheduler(short_paths=short_paths))
    offer = bench.dut.next
    for queue in 2, 5:
        configure(bench, push={"valid": 1, "payload": {"queue": queue}})
        bench.run(bench.tick())
    configure(bench, push={"valid": 0})
    bench.run(bench.tick(3))
    assert (offer.valid.value, offer.payload.queue.value) == (1, 2)
    bench.dut.priorities[5].value = 1
    offered = set()
    for _ in range(6):
        bench.run(bench.tick())
        if offer.valid.value:
            offered.add(offer.payload.queue.value)
    assert offered == {5}
