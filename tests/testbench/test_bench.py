import asyncio

import pytest
from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.errors import InputError
from anesim.hdl.fp16 import Float16
from anesim.testbench import Bench, BenchTimeout, Event, First, Mismatch, Scoreboard, open_engine


class Blinker(wiring.Component):
    go: In(1)
    number: In(Float16)
    count: Out(16)
    light: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.count.eq(self.count + 1)
        m.d.comb += self.light.eq(self.count[3] | self.go)
        return m


@pytest.fixture
def bench():
    with open_engine("amaranth", Blinker) as engine:
        yield Bench(engine, budget=50, max_cycles=200)


def test_waits_end_in_the_right_cycles(open_bench):
    bench = open_bench(Blinker)

    async def main():
        light, ends = bench.dut.light, []
        for wait in (
            lambda: bench.tick(3),
            lambda: bench.until(bench.dut.count, 9),
            lambda: bench.until(light),
            lambda: bench.rising_edge(light),
            lambda: bench.falling_edge(light),
            lambda: bench.until(lambda: bench.dut.count.value % 7 == 0),
            lambda: bench.until(lambda: bench.dut.count.value % 7, 3),
            bench.reset,
        ):
            await wait()
            ends.append(bench.cycle)
        return ends, bench.dut.count.value

    assert bench.run(main()) == ([3, 9, 9, 24, 32, 35, 38, 39], 0)


def test_a_task_sees_what_a_later_task_drives_in_the_same_cycle(bench):
    async def look():
        await bench.settled()
        return bench.dut.light.value

    async def drive():
        bench.dut.go.value = 1

    assert bench.run(bench.gather(look(), drive())) == [1, None]


def test_every_wait_has_a_budget_that_a_timeout_replaces(bench):
    async def main():
        with pytest.raises(BenchTimeout, match=r"^waited 50 cycles from cycle 0 for go to rise$"):
            await bench.rising_edge(bench.dut.go)
        with bench.timeout(70):
            await bench.until(bench.dut.count, 120)  # just in time
        with pytest.raises(BenchTimeout, match="waited 5 cycles"), bench.timeout(5):
            await bench.gather(bench.tick(100), bench.tick(1))
        return bench.cycle

    assert bench.run(main()) == 125


def test_an_endless_bench_is_stopped(bench):
    async def main():
        while True:
            await bench.tick()

    with pytest.raises(BenchTimeout, match="did not finish within 200 cycles"):
        bench.run(main())


@pytest.mark.parametrize("wait", ["until", "settled", "event"])
def test_a_loop_in_which_no_time_passes_is_stopped(bench, monkeypatch, wait):
    monkeypatch.setattr("anesim.testbench.scheduler.MAX_ROUNDS", 100)
    (event := Event()).set()
    waits = {"until": lambda: bench.until(bench.dut.go, 0), "settled": bench.settled}

    async def spin():
        while True:
            await waits.get(wait, event.wait)()

    with pytest.raises(BenchTimeout, match="stands still in cycle 0: the waits of the task spin"):
        bench.run(spin())


def test_a_failure_is_not_lost_with_the_task_that_waited_for_it(bench):
    async def fail():
        await bench.tick(2)
        raise KeyError

    async def join(tasks):
        await tasks[0]

    async def cancel(task):
        await bench.tick(2)
        task.cancel()

    async def main():
        waiter = bench.start(join(checkers := []))
        checkers.append(bench.start(fail()))
        bench.start(cancel(waiter))

    with pytest.raises(KeyError):
        bench.run(main())


def test_a_background_checker_outlives_a_run_that_fails(bench):
    async def checker():
        await bench.until(bench.dut.count, 60)
        raise KeyError

    bench.start(checker(), background=True)
    with pytest.raises(BenchTimeout):
        bench.run(bench.until(bench.dut.go))
    with pytest.raises(KeyError):
        bench.run(bench.tick(20))


def test_a_failure_goes_to_the_task_that_waits_or_else_ends_the_run(bench):
    async def fail(cycles):
        await bench.tick(cycles)
        raise KeyError(bench.cycle)

    async def main():
        with pytest.raises(KeyError, match="2"):
            await bench.start(fail(2))
        with pytest.raises(KeyError, match="3"):
            await bench.gather(fail(9), fail(1))
        bench.start(fail(1)).cancel()
        bench.start(fail(20))
        await bench.tick(100)

    with pytest.raises(KeyError, match="23"):
        bench.run(main())


def test_common_slips_are_refused(bench):
    async def main():
        with pytest.raises(AttributeError, match="assign to its `value`"):
            bench.dut.go = 1
        with pytest.raises(TypeError, match="read its `value`"):
            bool(bench.dut.go)
        with pytest.raises(TypeError, match="read its `value`"):
            assert bench.dut.go != 1
        with pytest.raises(InputError, match="go is not a Float16"):
            bench.dut.go.value = 1.0
        with pytest.raises(InputError, match="count has 16 bits, so it cannot rise"):
            await bench.rising_edge(bench.dut.count)
        with pytest.raises(InputError, match="cannot wait for -3 cycles"):
            await bench.tick(-3)
        with pytest.raises(TypeError, match="a signal or a function, not False"):
            await bench.until(bench.dut.go.value == 1)
        await bench.settled()
        with pytest.raises(InputError, match="go is driven after `settled`"):
            bench.dut.go.value = 1
        await asyncio.sleep(0)

    with pytest.raises(TypeError, match="can only await its own"):
        bench.run(main())


def test_a_mismatch_names_cycle_signal_values_and_vcd(bench, tmp_path):
    async def main():
        bench.dut.number.value = 1.5
        await bench.tick(4)
        Scoreboard(bench).check(bench.dut.number, 1.5)
        Scoreboard(bench).check(bench.dut.number, -2.0)

    bench.engine.trace(tmp_path / "a.vcd")
    with pytest.raises(Mismatch) as caught:
        bench.run(main())
    expected = f"cycle 4: number is 0x3e00 (1.5), expected 0xc000 (-2.0); see {tmp_path}/a.vcd"
    assert str(caught.value) == expected


def test_a_run_waits_for_its_checkers_and_fails_on_one_that_never_ends(bench):
    async def checker(signal, value):
        await bench.tick(5)
        while signal.value != value:
            await bench.tick()

    async def main(*arguments):
        bench.start(checker(*arguments))
        bench.start(checker(bench.dut.go, 1), background=True)

    bench.run(main(bench.dut.count, 9))
    assert bench.cycle == 9
    message = "returned in cycle 9, and in cycle 59 still waits for the task checker"
    with pytest.raises(BenchTimeout, match=message):
        bench.run(main(bench.dut.go, 1))


def test_a_checker_that_no_run_has_taken_up_fails_the_bench(bench):
    bench.start(bench.tick())
    with pytest.raises(BenchTimeout, match=r"still expecting the task Bench\.tick"):
        bench.engine.close()


def test_a_failure_on_its_way_through_a_background_task_outlasts_main(bench):
    async def fail():
        await bench.tick(2)
        raise KeyError

    async def main():
        bench.start(bench.gather(fail()), background=True)
        await bench.gather(bench.tick(2))

    with pytest.raises(KeyError):
        bench.run(main())


def test_first_gives_the_winner_and_cancels_only_its_own_tasks(bench):
    async def answer(cycles):
        await bench.tick(cycles)
        return cycles

    async def fail():
        await bench.tick()
        raise KeyError

    async def main():
        assert await First(bench.rising_edge(bench.dut.go), answer(3), answer(3)) == (1, 3)
        slow = bench.start(answer(9))
        assert await First(slow, First(answer(2))) == (1, (0, 2))
        with pytest.raises(KeyError):
            await First(slow, fail())
        return await slow, bench.cycle

    assert bench.run(main()) == (9, 12)


def test_a_tie_goes_to_the_earlier_argument_however_deep_its_tasks(bench):
    async def main():
        return await First(First(bench.gather(bench.tick(5)), bench.tick(5)), bench.tick(5))

    assert (bench.run(main()), bench.cycle) == ((0, (0, [None])), 5)


def test_an_event_wakes_its_waiters_in_the_same_cycle(bench):
    event = Event()

    async def pulse():
        await bench.tick(4)
        event.set()
        event.clear()

    async def main():
        await bench.gather(event.wait(), event.wait(), pulse())
        assert bench.cycle == 4
        await event.wait()

    with pytest.raises(BenchTimeout, match="waited 50 cycles from cycle 4 for an event"):
        bench.run(main())


def test_a_wait_for_any_change(open_bench):
    bench = open_bench(Blinker)
    dut = bench.dut

    async def main():
        ends = []
        for signals in [dut.count], [dut.light], [dut.go, dut.light]:
            await bench.change(*signals)
            ends.append(bench.cycle)
        return ends

    assert bench.run(main()) == [1, 8, 16]


def test_a_bench_resumes_from_its_checkpoint(bench, tmp_path):
    async def count_forever():
        while True:
            await bench.tick()
            seen.append(bench.dut.count.value)

    seen = []
    bench.start(count_forever(), background=True)
    bench.run(bench.tick(2))
    bench.checkpoint(tmp_path / "two")
    bench.run(bench.tick(30))
    bench.resume(tmp_path / "two")
    bench.run(bench.tick(3))
    assert (bench.cycle, seen[-4:]) == (5, [32, 3, 4, 5])
