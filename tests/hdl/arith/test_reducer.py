# amaranth: UnusedElaboratable=no

from functools import partial

import numpy as np
import pytest

from anesim.hdl.arith.planar_alu import TERM_PRECISION, Unrounded
from anesim.hdl.arith.reducer import Reducer
from anesim.sim.reference.fp16 import decode, encode, truncate_to_bits
from anesim.sim.reference.planar import add, reduce_rows
from anesim.sim.system.engines import open_engine

FP32_ONE = 0x3F800000


class Bench:
    def __init__(self, engine, width):
        self.engine, self.width, self.latency = engine, width, Reducer(width).latency

    def reduce(
        self,
        beats,
        runs,
        *,
        maximum=False,
        reciprocal=False,
        final_scale=FP32_ONE,
        root=False,
        epsilon=0,
    ):
        """The result of each run of values. Unused terms are huge, to show if they take part."""
        self.engine.set("maximum", int(maximum))
        self.engine.set("reciprocal", int(reciprocal))
        self.engine.set("final_scale", final_scale)
        self.engine.set("square_root", int(root))
        self.engine.set("epsilon", epsilon)
        inputs = {"terms": [], "count": [], "last": []}
        for run in runs:
            for start in range(0, len(run), self.width):
                real = run[start : start + self.width]
                terms = [term(value) for value in [*real, *[2.0**31] * self.width][: self.width]]
                inputs["terms"].append(beats.pack(terms, Unrounded.as_shape().size))
                inputs["count"].append(len(real))
                inputs["last"].append(start + self.width >= len(run))
        return beats.run(self.engine, inputs, "result", latency=self.latency)

    def check(self, beats, runs, **setup):
        setup.setdefault("final_scale", FP32_ONE)
        expected = [int(encode(reduce_rows([run], **setup))[0]) for run in runs]
        assert self.reduce(beats, runs, **setup) == expected, setup


def term(value):
    fraction, exponent = np.frexp(abs(value))
    significand = int(fraction * 2**TERM_PRECISION)
    # A zero's exponent must not matter.
    exponent = int(exponent) - TERM_PRECISION if value else 100
    layout = Unrounded.as_shape()
    place = (exponent % (1 << layout["exponent"].width)) << layout["exponent"].offset
    return significand | place | int(value < 0) << layout["sign"].offset


@pytest.fixture(scope="module", params=[1, 16])
def bench(request):
    with open_engine("native", partial(Reducer, request.param)) as engine:
        yield Bench(engine, request.param)


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("maximum", [False, True])
def test_matches_the_reference(bench, beats, stimulus, maximum, reciprocal):
    rng = stimulus.rng
    for power in range(-60, 50, 4):
        # The final scale undoes the size of the terms, so that every bit of a total can show.
        runs = [
            truncate_to_bits(rng.normal(size=rng.integers(1, 40)) * 2.0**power, TERM_PRECISION)
            for _ in range(12)
        ]
        runs += [-np.abs(runs[0]), np.r_[runs[1], -runs[1]], decode(stimulus.words(20)), [0.0]]
        scale = np.float32(rng.normal() * 2.0 ** -np.clip(power, -30, 32)).view(np.uint32)
        bench.check(beats, runs, maximum=maximum, reciprocal=reciprocal, final_scale=int(scale))


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("scale", [0, 0x007FFFFF, 0x00800000, 0x7F800000, 0xFFFFFFFF, 0xBF800000])
def test_extreme_final_scales(bench, beats, scale, reciprocal):
    runs = [[0.0], [2.0**-30], [-3.0], [2.0**40] * 20]
    bench.check(beats, runs, final_scale=scale, reciprocal=reciprocal)


def test_reciprocals_follow_back_to_back(bench, beats, stimulus):
    values = np.exp2(np.r_[np.arange(-18, 28), stimulus.rng.uniform(-17, 26, 1000)])
    bench.check(beats, truncate_to_bits(values, TERM_PRECISION)[:, None], reciprocal=True)


@pytest.mark.parametrize("epsilon", [0, 0x00A8, 0xBC00, 0x7C00])
def test_epsilon_and_the_reciprocal_square_root(bench, beats, stimulus, epsilon):
    values = np.exp2(np.r_[np.arange(-6, 32), stimulus.rng.uniform(-6, 32, 500)])
    values = np.r_[0, truncate_to_bits(values, TERM_PRECISION)]
    for scale in np.float32([1, 2.0**-32, 2.0**25]):
        setup = {"final_scale": int(scale.view(np.uint32)), "epsilon": epsilon}
        totals = add(values * scale, decode(epsilon))
        assert bench.reduce(beats, values[:, None], **setup) == encode(totals).tolist()
        with np.errstate(divide="ignore"):
            expected = encode(np.minimum(1 / np.sqrt(np.abs(totals)), 65536)).tolist()
        assert bench.reduce(beats, values[:, None], reciprocal=True, root=True, **setup) == expected


def test_a_sum_is_exact(bench, beats):
    run = [2.0**31] * 100 + [2.0**-24] + [-(2.0**31)] * 100
    assert bench.reduce(beats, [run]) == [0x0001]


def test_reset_abandons_a_run(bench, beats):
    for name, value in {"valid": 1, "last": 0, "count": 1, "terms": term(5.0)}.items():
        bench.engine.set(name, value)
    bench.engine.step(bench.latency)
    bench.engine.reset()
    assert bench.reduce(beats, [[1.0]]) == [0x3C00]


def test_refuses_a_width_that_its_tree_cannot_sum():
    with pytest.raises(ValueError, match="width must be from 1 to 64, not 65"):
        Reducer(65)
