import operator

import pytest
from amaranth.hdl import Module, signed
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In

from anesim.hdl.bus.axi import Response
from anesim.hdl.errors import InputError
from anesim.hdl.fp16 import Float16
from anesim.testbench import Trace, open_engine

WAVES = {
    "request": [0, 1, 1, 0, 0, 0, 1, 0, 0, 0],
    "grant": [0, 0, 1, 0, 0, 0, 0, 0, 1, 0],
    "word": [0, -5, -5, -5, 7, 7, 7, 1 << 70, 0, 0],
    "count": list(range(10)),
}


class Mood(enum.Enum, shape=1):
    CALM = 0
    CROSS = 1


class Inputs(wiring.Component):
    request: In(1)
    grant: In(1)
    word: In(signed(72))
    mood: In(Mood)
    count: In(4)
    number: In(Float16)

    def elaborate(self, platform):
        return Module()


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    with open_engine("amaranth", Inputs) as engine:
        engine.trace(tmp_path_factory.mktemp("waves") / "a.vcd", window=range(10))
        for values in zip(*WAVES.values(), strict=True):
            for name, value in zip(WAVES, values, strict=True):
                engine.set(name, value)
            engine.step()
    return Trace(engine.vcd.path)


def test_true_assertions_pass(trace):
    request, grant, word, _ = (trace[name] for name in WAVES)
    assert [word.at(cycle) for cycle in trace.cycles] == WAVES["word"]
    trace.assert_rises_at(request, 1, 6)
    trace.assert_within(grant, 2, of=request)
    trace.assert_stable(word, during=request)
    trace.assert_never(grant & (word == 7) | (trace["mood"] != Mood.CALM))
    trace.assert_count(~request & (word < 0), 1)
    trace.assert_never((trace["number_real"] == 0.5) | (trace["count"] >= 15))
    trace.assert_sequence(word, [0, -5, 7, 1 << 70, 0])
    trace.assert_sequence(word, [-5, -5, 7], when=request)
    assert trace.between(4, 7)["request"].when() == [6]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda t: t.assert_rises_at(t["request"], 1), r"cycle 6: request rises at \[1, 6\]"),
        (lambda t: t.assert_within(t["grant"], 1, of=t["request"]), "cycle 6: grant is not true"),
        (lambda t: t.assert_within(t["grant"], 9, of=t["word"] == 3), "nothing is checked"),
        (lambda t: t.assert_stable(t["word"], during=~t["request"]), "cycle 4: word changes"),
        (lambda t: t.assert_stable(t["word"], during=t["mood"]), "nothing is checked"),
        (lambda t: t.assert_stable(t["word"], during=t["grant"]), "never lasts two cycles"),
        (lambda t: t.assert_never((t["count"] & 2) == 2), "cycle 2: "),
        (lambda t: t.assert_never(t["mood_name"] == "CALM"), "mood +CALM +CALM"),
        (lambda t: t.assert_count(t["request"], 2), "cycle 6: request is true in 3 cycles, not 2"),
        (lambda t: t.assert_sequence(t["word"], [0, -5, 8]), "cycle 4: value 2 of word is 7"),
        (lambda t: t.assert_sequence(t["grant"], [0, 1]), "cycle 3: grant takes 5 values, not 2"),
    ],
)
def test_false_and_empty_assertions_fail(trace, check, message):
    with pytest.raises(AssertionError, match=message):
        check(trace)


def test_a_failure_prints_the_cycles_around_it(trace):
    with pytest.raises(AssertionError) as caught:
        trace.assert_never(trace["request"] & trace["grant"])
    assert str(caught.value).splitlines() == [
        f"cycle 2: (request & grant) is true; see {trace.path}",
        "cycle      0    1  [2]    3    4    5    6",
        "request    0    1    1    0    0    0    1",
        "grant      0    0    1    0    0    0    0",
    ]


@pytest.mark.parametrize(
    ("slip", "error", "message"),
    [
        (lambda t: t["grnat"], InputError, "did you mean 'grant'"),
        (lambda t: t["mood"] == "CLAM", TypeError, "choose from CALM, CROSS"),
        (lambda t: t["word"] == "CALM", TypeError, "holds numbers"),
        (lambda t: t["count"] == 16, InputError, "from 0 to 15, never 16"),
        (lambda t: t["count"] != -1, InputError, "never -1"),
        (lambda t: (t["count"] & 2) == 4, InputError, "never 4"),
        (lambda t: (t["count"] & 2) == 1, InputError, "only the bits of 0x2, so it is never 1"),
        (lambda t: t["count"] & 0x30, InputError, "`& 0x30` leaves nothing"),
        (lambda t: t["count"] < 0, InputError, "`< 0` checks nothing"),
        (lambda t: t["count"][:2] > 3, InputError, "from 0 to 3, so `> 3` checks nothing"),
        (lambda t: t["number_real"].past() == 0.1, InputError, r"FP16 number is 0\.09997"),
        (lambda t: t["number_real"] != 1e9, InputError, "FP16 number is inf"),
        (lambda t: t["mood"] == Response.OKAY, TypeError, "choose from CALM, CROSS"),
        (lambda t: t["grant"] & t["count"], TypeError, r"write \(count != 0\)"),
        (lambda t: (t["grant"] | ~t["count"]).when(), TypeError, "write == 0"),
        (lambda t: t["count"][4], IndexError, r"has the bits \[0:4\]"),
        (lambda t: t["count"][3:0], IndexError, "the lowest first"),
        (lambda t: t["count"][2:6], IndexError, r"no \[2:6\]"),
        (lambda t: t["count"].past(10), InputError, "none is 10 back"),
        (lambda t: t["grant"] and t["request"], TypeError, "a value in each cycle"),
        (lambda t: t.between(5, 10), InputError, "not cycles 5 to 10"),
        (lambda t: Trace(t.path.with_name("absent.vcd")), InputError, "No such file"),
        (lambda t: Trace(__file__), InputError, "cannot read"),
    ],
)
def test_slips_that_would_pass_silently_are_refused(trace, slip, error, message):
    with pytest.raises(error, match=message):
        slip(trace)


def test_bits_are_not_compared_with_a_float(trace):
    with pytest.raises(TypeError, match="NAME_real"):
        trace.assert_never(trace["word"] == 1.5)


@pytest.mark.parametrize(
    "name", ["and_", "or_", "xor", "add", "sub", "mul", "floordiv", "mod", "lshift", "rshift"]
)
def test_operators_are_those_of_integers(trace, name):
    apply, word, count = getattr(operator, name), trace["word"], trace["count"] + 1
    pairs = list(zip(WAVES["word"], range(1, 11), strict=True))
    assert list(apply(word, count).values) == [apply(a, b) for a, b in pairs]
    assert list(apply(word, 6).values) == [apply(a, 6) for a, _ in pairs]
    assert list(apply(count, 70).values) == [apply(b, 70) for _, b in pairs]


def test_bits_the_past_and_names(trace):
    count, word = trace["count"], trace["word"]
    assert (count[1] & ~count[0]).when() == [2, 6]
    assert (word[-1].when(), word[1:4].at(1), (~count).at(1), abs(word).at(1)) == (
        [1, 2, 3],
        5,
        14,
        5,
    )
    assert (count.past(3).cycles, count.past(3).at(7)) == (range(3, 10), 4)
    trace.assert_count(count - count.past() == 1, 9)
    trace.assert_count(trace["grant"] & trace["request"].past(2), 1)
    trace.assert_never(trace["mood"] == "CROSS")
    trace.assert_sequence(trace["mood"], ["CALM"])
