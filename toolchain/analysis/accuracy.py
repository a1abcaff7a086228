"""How far a run's outputs are from the FP32 evaluation of the model as it was written."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np

from ...hdl.errors import InputError
from ..network import Network, Node, Terminal, Value
from ..network.precision import loses_whole_numbers
from .masks import ROUNDS_TO_INFINITY, Masks
from .structure import Tensors, casts_integers, forward, given

__all__ = ["TOLERANCE", "Accuracy", "check_tolerance", "drift", "exact_outputs", "measure"]

TOLERANCE = 0.05  # of the relative L2 error; a healthy 4096-term product on the M1 has 0.03


@dataclass(frozen=True)
class Accuracy:
    errors: Mapping[str, float]  # by output
    nans: int  # values that are NaN in FP32 and numbers in the run, which `errors` leave out
    mask_layers: frozenset[str]  # those whose infinities a mask makes
    masks: int = 0  # output values that are huge in FP32 and infinite in the run, also left out
    rounds_integers: str = ""  # the first layer on the chip to get integers that FP16 lacks

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0.0)


def check_tolerance(tolerance: object) -> None:
    if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise InputError(f"the tolerance is a fraction such as 0.05, not {tolerance!r}")


def measure(
    network: Network,
    inputs: Mapping[str, np.ndarray],
    outputs: Mapping[str, np.ndarray],
    on_chip: Collection[str] = (),
) -> Accuracy:
    """`on_chip` names the layers that the chip ran."""
    start = given(network, inputs)
    masks, results = Masks(network, start), {output.value for output in network.outputs}
    exact = start | {value: value.data for value in results if value.is_constant}
    overflowing: set[Value] = set()
    integers: dict[Value, bool] = {}  # and what the host makes of them; whether FP16 loses any
    rounding: list[str] = []

    def record(node: Node, live: Tensors, result: np.ndarray) -> np.ndarray:
        if (value := node.output) in results:
            exact[value] = result
        if value in masks.carriers and masks.peak(value, result) >= ROUNDS_TO_INFINITY:
            overflowing.add(value)
        if node.name in on_chip and any(integers.get(operand) for operand in node.inputs):
            rounding.append(node.name)
        elif casts_integers(node) or (node.name not in on_chip and integers.keys() & node.inputs):
            integers[value] = result.dtype.kind == "f" and loses_whole_numbers(result)
        return result

    forward(network, start, record)
    pairs = {output: (outputs[output.name], exact[output.value]) for output in network.outputs}
    nans = sum(
        np.count_nonzero(np.isnan(wanted) & ~np.isnan(got))
        for got, wanted in pairs.values()
        if got.shape == wanted.shape
    )
    errors = {output.name: _error(masks, output, *pair) for output, pair in pairs.items()}
    excused = sum(
        np.count_nonzero(np.isinf(got) & np.isfinite(wanted) & masks.masked(output.value, wanted))
        for output, (got, wanted) in pairs.items()
        if got.shape == wanted.shape and got.dtype.kind == "f" and np.isinf(got).any()
    )
    layers = frozenset(masks.layers(overflowing))
    return Accuracy(errors, int(nans), layers, int(excused), next(iter(rounding), ""))


def exact_outputs(network: Network, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    values = network.evaluate(inputs)
    return {name: values[value] for name, value, _ in network.outputs}


def drift(first: np.ndarray, second: np.ndarray) -> float:
    """How far `second` is from `first`, as an output's error would be. Axes of size 1 are free."""
    output = Terminal("", Value("", first.shape), first.dtype.name)
    return _error(Masks(Network(), {}), output, second.squeeze(), first.squeeze())


def _error(masks: Masks, output: Terminal, got: np.ndarray, wanted: np.ndarray) -> float:
    if got.shape != wanted.shape:
        return math.inf
    dtype = np.dtype(output.dtype)
    # Narrow integers are quantised numbers. A class or a decision is either right or wrong.
    if dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize > 2):
        return float(np.count_nonzero(got != wanted) / max(got.size, 1))
    with np.errstate(over="ignore"):
        return masks.distance(output.value, got.astype(np.float32), wanted)
