"""Each cause is planted deep in an ONNX graph. The test then does by hand what the remedy says."""

import re

import numpy as np
import pytest

from anesim.sim import Model
from anesim.sim.check import check_model
from anesim.sim.check.curves import FORMULAS
from anesim.sim.compiled import Compiled
from anesim.toolchain.compiler import compile_network
from anesim.toolchain.network import Builder
from tests.onnx_graphs import GraphBuilder

pytestmark = pytest.mark.slow

WIDTH, DEPTH = 64, 12


class Deep:
    """Residual blocks, with `plant(self, x)` in the middle. It must give values near 1."""

    def __init__(self, plant, **settings):
        self.graph, self.random, self.count = GraphBuilder(), np.random.default_rng(0), 0
        x = self.graph.input("x", 8, WIDTH)
        self.inputs = {"x": self.draw(8, WIDTH) * 8}
        for block in range(DEPTH):
            x = plant(self, x, **settings) if block == DEPTH // 2 else x
            x = self("Add", x, self("MatMul", self("Relu", x), self.draw(WIDTH, WIDTH) / 4))
        self.model = self.graph.model("deep", {x: [8, WIDTH]})
        self.check = check_model(self.model, self.inputs, engine="reference")

    def draw(self, *shape):
        return self.random.standard_normal(shape, np.float32) / 8

    def __call__(self, operator, *operands, name=None, **attributes):
        self.count += 1
        operands = [x if isinstance(x, str) else np.asarray(x, np.float32) for x in operands]
        return self.graph.node(operator, name or f"n{self.count}", *operands, **attributes)


def only_finding(plant, problem):
    (finding,) = Deep(plant).check.findings
    assert finding.layer.name == "planted" and problem in finding.problem
    return finding


def factor(finding, pattern):
    return float(re.search(pattern + r".*? by ([0-9.e+]+)", finding.remedy)[1])


def assert_cured(plant, finding, **remedy):
    before, after = Deep(plant).check, Deep(plant, **remedy).check
    assert after.error < min(before.error / 5, 0.05) and not after.findings
    assert finding.errors == pytest.approx((before.error, after.error), rel=0.3)


def test_accumulator_overflow():
    def plant(net, x, k=1):
        weights = (1 + net.draw(WIDTH, WIDTH)) * 1400 / k
        y = net("MatMul", net("Sigmoid", x), weights, name="planted")
        return net("Mul", net("Sqrt", net("Mul", y, k)), 1 / 200)

    finding = only_finding(plant, "accumulator overflow")
    k = factor(finding, "divide the weights of 'planted'")
    assert factor(finding, "multiply the result of 'planted'") == k
    assert_cured(plant, finding, k=k)


def test_vanished_products():
    def plant(net, x, k=1):
        y = net("MatMul", x, net.draw(WIDTH, WIDTH) * 1e-4 * k, name="planted")
        return net("Mul", net("Abs", net("Div", y, k)), 1e4)

    finding = only_finding(plant, "vanished products")
    k = factor(finding, "multiply the weights of 'planted'")
    assert factor(finding, "divide the result of 'planted'") == k
    assert_cured(plant, finding, k=k)


def test_a_weight_beyond_fp16():
    def plant(net, x, k=1):
        weights = net.draw(WIDTH, WIDTH) * 8000
        weights[3, 5] = 1e5
        y = net("MatMul", net("Mul", net("Tanh", x), 1 / 32), weights / k, name="planted")
        return net("Mul", net("Abs", net("Mul", y, k)), 1 / 256)

    finding = only_finding(plant, "beyond 65504")
    assert finding.element == "'weights'[5, 3] is 100000"
    assert_cured(plant, finding, k=factor(finding, "divide 'weights'"))


def test_a_result_beyond_fp16_stays_scaled_until_it_fits():
    def plant(net, x, k=1):
        large = net("Abs", net("Mul", x, 300), name="large")
        other = net("Add", net("Relu", large), 500, name="other")
        product = net("Mul", large, net("Div", other, k), name="planted")
        return net("Mul", net("Mul", net("Sqrt", product, name="root"), k**0.5), 1 / 512)

    finding = only_finding(plant, "FP16 overflow")
    k = factor(finding, "divide")
    assert factor(finding, "multiply the result of 'root'") == pytest.approx(k**0.5)
    assert_cured(plant, finding, k=k)


def exported_gelu(net, x):
    gate = net("Add", net("Erf", net("Div", x, 2**0.5)), 1)
    return net("Mul", net("Mul", x, gate), 0.5)


def test_the_one_sided_error_of_a_table_is_not_blamed_on_vanished_products():
    def plant(net, x, formula=False):
        x = net("MatMul", x, net.draw(WIDTH, 1024) / 32, name="planted")
        if formula:
            h, slope = net("Div", x, 2), net("Add", net("Mul", net("Mul", x, 0.03568), x), 0.7979)
            y = net("Add", h, net("Mul", h, net("Tanh", net("Mul", x, slope))))
        else:
            y = exported_gelu(net, x)
        return net("MatMul", y, net.draw(1024, WIDTH) + 1 / 32)

    finding = only_finding(plant, "the table for gelu")
    assert finding.layer.vanished and "which adds up" in finding.problem
    assert "h + h·Tanh(x·(0.7979 + 0.03568·x·x)), with h = x/2" in finding.remedy
    assert_cured(plant, finding, formula=True)


def test_a_coarse_tail_of_a_table():
    def plant(net, x, formula=False):
        x = net("MatMul", net("Add", net("Tanh", x), 64), np.eye(WIDTH) * -0.14, name="planted")
        if formula:
            return net("Mul", net("Reciprocal", net("Add", net("Exp", net("Neg", x)), 1)), 8000)
        return net("Mul", net("Sigmoid", x), 8000)

    finding = only_finding(plant, "the table for sigmoid")
    assert "1/(1 + Exp(−x))" in finding.remedy
    assert_cured(plant, finding, formula=True)


def test_cancellation_has_no_remedy():
    def plant(net, x):
        return net("Sub", net("Abs", net("Add", x, 3000, name="planted")), 3000)

    finding = only_finding(plant, "lost precision")
    assert finding.remedy.startswith("none known") and finding.errors is None


def test_a_nan_has_no_remedy():
    finding = only_finding(lambda net, x: net("Sqrt", x, name="planted"), "FP32 makes a NaN")
    assert finding.remedy.startswith("none") and finding.element.endswith("and nan in FP32")


def test_one_remedy_covers_the_same_overflow_in_many_layers():
    def plant(net, x):
        for layer in range(6):
            weights = (1 + net.draw(WIDTH, WIDTH)) * 1200
            x = net("MatMul", net("Sigmoid", x), weights, name=f"sum{layer}")
            x = net("Sub", net("Mul", net("Sqrt", x), 1 / 200), 1)
        return x

    (finding,) = Deep(plant).check.findings
    assert [finding.layer.name, *finding.others] == [f"sum{layer}" for layer in range(6)]
    assert finding.errors[1] < 0.05


def test_a_healthy_graph_has_no_finding():
    check = Deep(exported_gelu).check
    assert not check.findings and 0 < check.error < 0.02


@pytest.mark.parametrize("function", FORMULAS)
def test_the_compiler_takes_no_formula_for_its_function_again(function):
    def on_the_chip(build):
        b = Builder()
        b.output("y", build(b, b.matmul(b.input("x", (4, 64)), np.eye(64, dtype=np.float32))))
        network, x = b.finish(), {"x": np.linspace(-6, 6, 256).reshape(4, 64)}
        run = Model(Compiled(compile_network(network), network), "reference").run(x)
        return run.report.error, network.evaluate(x)[network.outputs[0].value]

    parameters = (1.0,) * (function == "elu")
    by_table, exact = on_the_chip(lambda b, x: b.unary(function, x, *parameters))
    by_formula, close = on_the_chip(lambda b, x: FORMULAS[function].build(b, x, *parameters))
    np.testing.assert_allclose(close, exact, atol=1e-3)
    assert by_formula != by_table and by_formula < 2e-3
