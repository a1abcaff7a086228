import numpy as np
import pytest
from numpy.testing import assert_array_equal

from anesim.hdl.arith.lut import Lut, Mode
from anesim.sim.reference.fp16 import decode, encode
from anesim.sim.reference.table import is_known, look_up
from anesim.sim.system.engines import open_engine

WIDTH = 16
EVERY_WORD = np.arange(1 << 16)

# Where Apple's compiler put a table of each mode.
APPLE_TABLES = {
    Mode.FROM_ZERO: ("eiln/tanh.bin", 0x280),
    Mode.CENTRED: ("eiln/gelu.bin", 0x280),
    Mode.UP_TO_ZERO: ("eiln/selu.bin", 0x280),
    Mode.FRACTION: ("eiln/ceil.bin", 0xB80),
    Mode.WHOLE: ("eiln/ceil.bin", 0xC00),
    Mode.SQRT: ("eiln/norm.bin", 0x1880),
    Mode.RSQRT: ("eiln/rsqrt.bin", 0x280),
    Mode.RECIPROCAL: ("eiln/div.bin", 0x580),
    Mode.LOG2: ("eiln/log.bin", 0x580),
    Mode.EXP2: ("eiln/exp.bin", 0x280),
}


@pytest.fixture(scope="module")
def engine():
    with open_engine("native", lambda: Lut(WIDTH)) as engine:
        yield engine


def evaluate(engine, beats, table, words, width=WIDTH):
    engine.set("table", beats.pack(table, 16))
    inputs = {"x": [beats.pack(beat, 16) for beat in np.reshape(words, (-1, width))]}
    return beats.unpack(beats.run(engine, inputs, "y", latency=Lut.LATENCY), 16, width).ravel()


def check(engine, beats, table, words, width=WIDTH):
    expected = encode(look_up(table, decode(words)))
    assert_array_equal(evaluate(engine, beats, table, words, width), expected, f"table {table}")


def odd_table(knots):
    """The frame of the article's tables: knots 1/8 apart, and 1.0 from 4 up."""
    return np.array([0, 0x4400, 0, 0x3C00, *encode(knots), 0, 0, 0, 0x3C00, 3, 0x60])


def test_tanh_for_every_input(engine, beats):
    table = odd_table(np.tanh(np.arange(33) / 8))
    results = evaluate(engine, beats, table, EVERY_WORD)
    assert_array_equal(results, encode(look_up(table, decode(EVERY_WORD))))
    assert np.abs(decode(results) - np.tanh(decode(EVERY_WORD))).max() < 0.0017


def test_one_knot_gives_a_triangle(engine, beats):
    x = np.arange(48, 80) / 64
    results = evaluate(engine, beats, odd_table(np.arange(33) == 8), encode(x))
    assert_array_equal(decode(results), np.maximum(1 - 8 * np.abs(x - 1), 0))


@pytest.mark.parametrize("mode", Mode, ids=lambda mode: mode.name)
def test_apples_table_for_every_input(engine, beats, corpus, mode):
    program, offset = APPLE_TABLES[mode]
    table = np.fromfile(corpus.path(program), "<u2", 43, offset=offset)
    assert table[42] & 15 == mode
    check(engine, beats, table, EVERY_WORD)


@pytest.mark.parametrize("mode", Mode, ids=lambda mode: mode.name)
def test_arbitrary_tables(engine, beats, stimulus, mode):
    for _ in range(60):
        table = stimulus.table(mode)
        check(engine, beats, table, np.r_[table[:2], stimulus.words(16 * WIDTH - 2)])


def test_alone_in_amaranths_simulator(beats, stimulus):
    with open_engine("amaranth", Lut) as engine:
        for mode in Mode:
            check(engine, beats, stimulus.table(mode), stimulus.words(10), width=1)


def test_table_ok_tells_known_modes_and_symmetries(engine, beats):
    for word in range(512):
        table = np.r_[np.zeros(42, int), word]
        engine.set("table", beats.pack(table, 16))
        assert engine.get("table_ok") == is_known(table)
