"""An edit translates and compiles the units that it touches, and never leaves a stale one."""

import pytest
from amaranth.hdl import Assert, Module, Signal, signed
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.errors import InputError
from anesim.hdl.replicate import Replicated
from anesim.sim.simulator.native import translate
from anesim.sim.system.engines import open_engine

PLAIN = {
    "step": 1,
    "init": 0,
    "shape": 8,
    "name": "total",
    "reset_less": False,
    "rows": [1, 2],
    "pattern": 1,
    "swapped": False,
    "message": "too large",
    "spare": 0,
    "lanes": 4,
    "cores": 2,
    "shared": {"x"},
    "bias": 0,
}
EDITS = {
    "step": 2,
    "init": 3,
    "shape": signed(8),
    "name": "sum",
    "reset_less": True,
    "rows": [1, 3],
    "pattern": 2,
    "swapped": True,
    "message": "far too large",
    "spare": 40,
    "lanes": 5,
    "cores": 3,
    "shared": (),
    "bias": 1,
}


class Unit(wiring.Component):
    x: In(8)
    y: Out(16)

    def __init__(self, body, options):
        self.body, self.options = body, options
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        self.body(m, self.x, self.y, **self.options)
        return m


def lane(m, x, y, *, step, init, shape, name, reset_less, rows, pattern, swapped, spare, **more):
    total = Signal(shape, init=init, name=name, reset_less=reset_less)
    m.submodules.table = table = memory.Memory(shape=8, depth=2, init=rows)
    m.submodules.spare = memory.Memory(shape=8, depth=spare + 1, init=[])
    port = table.read_port()
    first, second = Signal(8, name="twin"), Signal(8, name="twin")
    m.d.sync += [first.eq(x), second.eq(first)]
    with m.Switch(x), m.Case(pattern):
        m.d.sync += total.eq(total + step + port.data)
    m.d.sync += [y.eq(total + (second if swapped else first)), Assert(x < 200, more["message"])]


def spread(m, x, y, body, count, options, shared):
    m.submodules.units = units = Replicated(
        lambda: Unit(body, options), count, name=body.__name__, shared=shared
    )
    m.d.comb += units.x.eq(x if shared else x.replicate(count))
    m.d.sync += y.eq(sum(units.y))


def core(m, x, y, **options):
    spread(m, x, y, lane, options["lanes"], options, options["shared"])


def chip(m, x, y, **options):
    spread(m, x + options["bias"], y, core, options["cores"], options, {"x"})


def remade(kept, **edit):
    """A translation that reuses what is `kept`, and how many units it had to make."""
    before = len(kept)

    def remembered(key, make):
        return kept[key] if key in kept else kept.setdefault(key, make())

    return translate(Unit(chip, PLAIN | edit), remembered=remembered), len(kept) - before


@pytest.mark.parametrize("edit", EDITS)
def test_kept_units_give_what_a_fresh_translation_gives(edit):
    kept = {}
    remade(kept)
    (reused, made), (fresh, _) = (remade(each, **{edit: EDITS[edit]}) for each in (kept, {}))
    assert made > 0
    assert (reused.source, reused.description) == (fresh.source, fresh.description)


@pytest.mark.parametrize(("edit", "units"), [("step", 1), ("spare", 1), ("bias", 1), (None, 0)])
def test_an_edit_to_one_unit_translates_that_unit_alone(edit, units):
    kept = {}
    assert remade(kept)[1] == 3
    assert remade(kept, **{edit: EDITS[edit]} if edit else {})[1] == units


def test_an_edit_to_the_lane_compiles_the_lane_and_the_glue(monkeypatch, tmp_path):
    monkeypatch.setenv("ANESIM_CACHE", str(tmp_path))
    monkeypatch.setattr("anesim.sim.simulator.native._is_small", lambda unit, code: False)
    for edit, objects in ({}, 4), ({"step": 2, "spare": 40}, 6):
        results = []
        for name in "native", "amaranth":
            with open_engine(name, lambda edit=edit: Unit(chip, PLAIN | edit), watch="*") as engine:
                engine.set("x", 1)
                engine.step(9)
                results.append([engine.get("y"), engine.get("units.core1.units.lane3.total")])
        assert results[0] == results[1]
        assert len(list(tmp_path.glob("*/part.o"))) == objects


@pytest.mark.parametrize("text", ["0", "two", "-1", "1.5"])
def test_a_bad_number_of_threads_is_named(monkeypatch, text):
    monkeypatch.setenv("ANESIM_THREADS", text)
    with pytest.raises(InputError, match="ANESIM_THREADS must be a number"):
        open_engine("native", lambda: Unit(chip, PLAIN))
