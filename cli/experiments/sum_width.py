"""What Apple's Q16.16 costs: three errors against the accumulator's width, beside a lane's size."""

import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np
from matplotlib.figure import Figure

from ...hdl.config import Config
from ...sim.compiled import Compiled
from ...sim.model import Model
from ...sim.runners.arrays import random_array
from ...toolchain.compiler import compile_network
from ...toolchain.frontends import read_model
from ...toolchain.network import Builder, Network
from .lab import ARTICLE, Lab
from .networks import resnet18
from .results import Results
from .style import BLUE, GREEN, GREY, PURPLE

__all__ = ["ENGINE", "draw", "measure"]

ENGINE = "reference"  # it has the RTL's bits, and needs no build for each width
_WIDTHS = 16, 17, 18, 20, 22, 24
_SIDES = {"integer": "sum_integer_bits", "fraction": "sum_fraction_bits"}
_TOKENS = 4096
_WRONG = 1.0  # an error of 100% or more, or an infinity, shows as this

# Of a lane on an ECP5, for each of `_WIDTHS`. These are recorded, since synthesis needs tools that
# the package does not: `python -m tools.synth lane --set sum_integer_bits=24` prints one.
_LANE_LUTS = {
    "integer": (1149, 1175, 1183, 1194, 1249, 1257),
    "fraction": (1149, 1169, 1153, 1231, 1280, 1308),
}
_RECORDED = "recorded from synthesis, not simulated"

_Case = tuple[Network, Sequence[np.ndarray]]


def _overflowing_sum() -> _Case:
    """33 × 1000, which FP16 holds and Q16.16 does not."""
    b = Builder()
    with b.source("total", "MatMul"):
        b.output("y", b.matmul(b.input("x", (1, 33)), np.ones((33, 1), np.float32)))
    return b.finish(), [np.full((1, 33), 1000, np.float32)]


def _even_attention() -> _Case:
    """Each token has the weight 2^-12, and the value 0.0005."""
    b = Builder()
    with b.source("context", "MatMul"):
        weights = b.softmax(b.input("scores", (1, _TOKENS)), 1)
        b.output("y", b.matmul(weights, b.input("values", (_TOKENS, 4))))
    return b.finish(), [np.zeros((1, _TOKENS), np.float32), np.full((_TOKENS, 4), 5e-4, np.float32)]


def _whole_network(lab: Lab) -> _Case:
    network = read_model(lab.model) if lab.model else resnet18(64)
    random = np.random.default_rng(0)
    ports = compile_network(network, ARTICLE).plan.inputs
    return network, [random_array(port, random) for port in ports]


def _error(case: _Case, config: Config) -> float:
    """In percent, against FP32."""
    network, inputs = case
    compiled = Compiled(compile_network(network, config), network)
    with Model(compiled, ENGINE, config) as model, warnings.catch_warnings(action="ignore"):
        error = model.run(inputs).report.error
    assert error is not None
    return 100 * float(np.fmin(error, _WRONG))


def measure(lab: Lab) -> Results:
    cases = {
        "33 × 1000": _overflowing_sum(),
        "even attention": _even_attention(),
        lab.model.stem if lab.model else "ResNet-18": _whole_network(lab),
    }
    results = Results()
    error = cache(lambda name, config: _error(cases[name], config))  # both sides start at Q16.16
    for side, setting in _SIDES.items():
        for bits, luts in zip(_WIDTHS, _LANE_LUTS[side], strict=True):
            results.add(f"{side}: LUTs", luts, "LUTs", at=(bits, "bits"), note=_RECORDED)
            config = ARTICLE.with_settings([f"{setting}={bits}"])
            for name in cases:
                results.add(f"{side}: {name}", error(name, config), "%", at=(bits, "bits"))
    for name in (*cases, "LUTs"):
        integer, fraction = (results.series(f"{side}: {name}").simulated for side in _SIDES)
        for form, value in (
            ("Q16.16", integer[0]),
            ("Q24.16", integer[-1]),
            ("Q16.24", fraction[-1]),
        ):
            if name == "LUTs":
                results.add(f"a synthesised lane in {form}", value, "LUTs", note=_RECORDED)
            else:
                results.add(f"error of {name} in {form}", value, "%")
    return results


def draw(results: Results, figure: Figure) -> None:
    names = [row.quantity.partition(": ")[2] for row in results.rows[1:4]]
    grid = figure.subplots(2, 2, sharex=True, sharey="row", height_ratios=(2, 1))
    for side, errors, sizes in zip(_SIDES, *grid, strict=True):
        for name, colour, marker in zip(names, (BLUE, PURPLE, GREEN), "os^", strict=True):
            bits, _, error = results.series(f"{side}: {name}")
            errors.plot(bits, error, marker=marker, color=colour, label=name)
        sizes.plot(bits, results.series(f"{side}: LUTs").simulated, "o-", color=GREY)
        sizes.set(xlabel=f"{side} bits, with 16 on the other side", xticks=_WIDTHS)
        errors.set(yscale="log")
    grid[0, 0].set(ylabel="error against FP32 (%)")
    grid[1, 0].set(ylabel="LUTs of a lane")
    figure.set_figheight(5)
    figure.legend(*errors.get_legend_handles_labels(), loc="outside lower center", ncols=3)
