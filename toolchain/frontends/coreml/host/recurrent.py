"""Recurrent layers. Each is a Scan of its cell, as ONNX's own LSTM cannot limit its cell state.

Where MIL's text and coremltools' tests differ, they follow the tests, which run on Core ML: a GRU
resets its state ahead of the product, and a reversed layer gives its steps as it computes them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ....network import Value
from ....network.operators import require
from .graph import Graph, on_host

__all__: list[str] = []

Cell = Callable[..., list[Value]]  # from a step's weighted input and the states, to the new states

_ACTIVATIONS: dict[str, Callable[[Graph, Value], Value]] = {
    "linear": lambda g, x: x,
    "relu": lambda g, x: g.Relu(x),
    "sigmoid": lambda g, x: g.Sigmoid(x),
    **dict.fromkeys(("tanh", "scaled_tanh"), lambda g, x: g.Tanh(x)),
    **dict.fromkeys(("hard_sigmoid", "sigmoid_hard"), lambda g, x: g.HardSigmoid(x)),
    # Only in legacy networks, which clip each gate's sum at ±50:
    "lecun_tanh": lambda g, x: g.Mul(g.Tanh(g.Mul(x, 2 / 3)), 1.7159),
    "clipped_linear": lambda g, x: g.Clip(x, -50.0, 50.0),
    "clipped_relu": lambda g, x: g.Clip(x, 0.0, 50.0),
}


def _activated(g: Graph, name: str, x: Value) -> Value:
    return _ACTIVATIONS[name.lower()](g, x)


def _parts(g: Graph, x: Value, count: int, axis: int = -1) -> list[Value]:
    return g.Split(x, axis=axis, num_outputs=count, outputs=count)


def _recurred(g: Graph, h: Value, weights: Value, addend: Value) -> Value:
    return g.Gemm(h, weights, addend, transB=1)


def _scan(
    g: Graph,
    cell: Cell,
    x: Value,
    weights: Value,
    bias: Value | None,
    states: Sequence[Value],
    direction: str,
    every_step: bool,
) -> list[Value]:
    """The outputs, and then the last states. A "backward" layer gives its steps in their order."""
    require(direction in ("forward", "reverse", "backward"), f"there is no direction {direction!r}")
    steps = g.MatMul(x, g.Transpose(weights))
    steps = g.Add(steps, bias) if bias else steps
    *before, step = (
        g.new(shape, "float32") for shape in (*(s.shape for s in states), steps.shape[1:])
    )
    with g.inner([*before, step]) as graph_of:
        after = cell(step, *before)
        body = graph_of([*after, after[0]])
    last = [g.new(state.shape, "float32") for state in states]
    sequence = g.new((x.shape[0], *states[0].shape), "float32")
    directions = {
        "scan_input_directions": [int(direction != "forward")],
        "scan_output_directions": [int(direction == "backward")],
    }
    g.add("Scan", [*states, steps], [*last, sequence], body=body, num_scan_inputs=1, **directions)
    return [sequence if every_step else g.Unsqueeze(last[0], [0]), *last]


@on_host("rnn")
def _rnn(
    g: Graph,
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    *,
    direction: str = "forward",
    output_sequence: bool = False,
    activation: str = "tanh",
) -> list[Value]:
    def cell(step: Value, h: Value) -> list[Value]:
        return [_activated(g, activation, _recurred(g, h, weight_hh, step))]

    return _scan(g, cell, x, weight_ih, bias, [initial_h], direction, output_sequence)


@on_host("gru")
def _gru(
    g: Graph,
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    *,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    activation: str = "tanh",
) -> list[Value]:
    """The gates lie in the order reset, output, update."""
    matrices = _parts(g, weight_hh, 3, 0)

    def cell(step: Value, h: Value) -> list[Value]:
        reset, output, update = zip(matrices, _parts(g, step, 3), strict=True)
        r, z = (
            _activated(g, recurrent_activation, _recurred(g, h, *gate)) for gate in (reset, update)
        )
        new = _activated(g, activation, _recurred(g, g.Mul(r, h), *output))
        return [g.Add(g.Mul(g.Sub(1.0, z), new), g.Mul(z, h))]

    return _scan(g, cell, x, weight_ih, bias, [initial_h], direction, output_sequence)


@on_host("lstm")
def _lstm(
    g: Graph,
    x: Value,
    initial_h: Value,
    initial_c: Value,
    *,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: float | None = None,
    coupled: bool = False,
    **weights: Any,
) -> list[Value]:
    """The gates lie in the order input, forget, output, cell. Only legacy layers are `coupled`."""

    def one_way(suffix: str, way: str, states: Sequence[Value]) -> list[Value]:
        peephole = weights.get(f"peephole{suffix}")
        peepholes = _parts(g, peephole, 3) if peephole else []

        def cell(step: Value, h: Value, c: Value) -> list[Value]:
            sums = _parts(g, _recurred(g, h, weights[f"weight_hh{suffix}"], step), 4)

            def gate(at: int, c: Value) -> Value:
                total = g.Add(sums[at], g.Mul(peepholes[at], c)) if peepholes else sums[at]
                return _activated(g, recurrent_activation, total)

            added = gate(0, c)
            kept = g.Sub(1.0, added) if coupled else gate(1, c)
            c = g.Add(g.Mul(kept, c), g.Mul(added, _activated(g, cell_activation, sums[3])))
            c = c if clip is None else g.Clip(c, -clip, clip)
            return [g.Mul(gate(2, c), _activated(g, activation, c)), c]

        given = weights[f"weight_ih{suffix}"], weights.get(f"bias{suffix}")
        return _scan(g, cell, x, *given, states, way, output_sequence)

    if direction != "bidirectional":
        return one_way("", direction, [initial_h, initial_c])
    ahead, behind = zip(_parts(g, initial_h, 2), _parts(g, initial_c, 2), strict=True)
    both = zip(one_way("", "forward", ahead), one_way("_back", "backward", behind), strict=True)
    return [g.Concat(*pair, axis=-1) for pair in both]
