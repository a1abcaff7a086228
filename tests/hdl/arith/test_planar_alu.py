import numpy as np
import pytest
from numpy.testing import assert_array_equal

from anesim.hdl.arith.planar_alu import Operation, PlanarAlu, Unrounded
from anesim.hdl.fp16 import ONE
from anesim.sim.reference.fp16 import decode, encode
from anesim.sim.reference.planar import add, multiply
from anesim.sim.system.engines import open_engine

WIDTH = 16
SWITCHES = "negate", "absolute", "relu", "negate_first"
PLAIN = dict.fromkeys(SWITCHES, 0) | {"pre_scale": ONE, "scale": ONE, "bias": 0}
OPERATIONS = {
    Operation.FIRST: lambda a, b, bias: a,
    Operation.ADD: lambda a, b, bias: add(a, b),
    Operation.MULTIPLY: lambda a, b, bias: multiply(a, b),
    Operation.MAX: lambda a, b, bias: np.maximum(a, b),
    Operation.MIN: lambda a, b, bias: np.minimum(a, b),
    Operation.SUM_SQUARED: lambda a, b, bias: multiply(add(a, b), add(a, b)),
    Operation.SCALE_BIAS: lambda a, b, bias: multiply(add(a, bias), b),
}


@pytest.fixture(scope="module")
def engine():
    with open_engine("native", lambda: PlanarAlu(WIDTH)) as engine:
        yield engine


def compute(engine, beats, operation, setup, a, b, channel_bias, output="results"):
    for name, value in {"operation": operation.value, **setup}.items():
        engine.set(f"setup.{name}", value)
    inputs = {
        "a": [beats.pack(beat, 16) for beat in a],
        "b": [beats.pack(beat, 16) for beat in b],
        "channel_bias": channel_bias,
    }
    results = beats.run(engine, inputs, output, latency=PlanarAlu.latency(False))
    return beats.unpack(results, 16 if output == "results" else Unrounded.as_shape().size, WIDTH)


def model(operation, setup, a, b, channel_bias):
    a, b = multiply(decode(setup["pre_scale"]), decode(a)), decode(b)
    a, b = -a if setup["negate_first"] else a, -b if setup["negate"] else b
    bias = decode(channel_bias)[:, None]
    v = OPERATIONS[operation](a, b, bias)
    v = np.abs(v) if setup["absolute"] else v
    v = add(multiply(decode(setup["scale"]), v), decode(setup["bias"]))
    return np.maximum(v, 0) if setup["relu"] else v


def value_of(bits):
    term = Unrounded.from_bits(int(bits))
    return (-1) ** term.sign * np.ldexp(term.significand, term.exponent, dtype=np.float64)


@pytest.mark.parametrize("operation", Operation, ids=lambda operation: operation.name)
def test_matches_the_reference(engine, beats, stimulus, operation):
    rng = stimulus.rng
    for _ in range(40):
        setup = {name: int(rng.random() < 0.3) for name in SWITCHES}
        for name in "pre_scale", "scale", "bias":
            setup[name] = stimulus.word() if rng.random() < 0.5 else PLAIN[name]
        a, b = stimulus.words(2, 12, WIDTH)
        b[:3] = a[:3] ^ rng.choice([0, 1, 0x8000, 0x8001, 0x87FF], (3, WIDTH))  # these cancel
        operands = operation, setup, a, b, stimulus.words(12)
        expected = model(*operands)
        assert_array_equal(compute(engine, beats, *operands), encode(expected), str(setup))
        terms = compute(engine, beats, *operands, output="terms")
        assert_array_equal(np.vectorize(value_of)(terms), expected, str(setup))


@pytest.mark.parametrize(
    ("operation", "exact"), [(Operation.ADD, np.add), (Operation.MULTIPLY, np.multiply)]
)
def test_a_single_operation_is_correctly_rounded(engine, beats, stimulus, operation, exact):
    a, b = stimulus.words(2, 1000, WIDTH)
    results = compute(engine, beats, operation, PLAIN, a, b, [0] * len(a))
    assert_array_equal(results, encode(exact(decode(a), decode(b))))


def test_infinity_is_an_ordinary_number(engine, beats):
    infinity, nan = 0x7C00, 0xFFFF
    differences = [[infinity, nan]], [[0xFC00, 0xFC00]], [0]
    assert not compute(engine, beats, Operation.ADD, PLAIN, *differences).any()
    products = compute(
        engine, beats, Operation.MULTIPLY, PLAIN, [[infinity] * 2], [[0, 0x3800]], [0]
    )
    assert_array_equal(decode(products[0, :2]), [0, 32768])
