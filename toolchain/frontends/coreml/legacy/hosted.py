"""The layers that only the host runs: recurrent ones, sorting, sampling and random numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....network import Value
from ....network.operators import require
from .images import SAMPLING
from .registry import Mil, choice, layer
from .weights import weights_of

__all__: list[str] = []

# The activations of a recurrent layer, with the only parameters that Core ML allows each.
_ACTIVATIONS: dict[str, dict[tuple[float, float], str]] = {
    "linear": {(0, 0): "clipped_linear", (1, 0): "clipped_linear"},
    "sigmoidHard": {(0, 0): "hard_sigmoid", (0.2, 0.5): "hard_sigmoid"},
    "scaledTanh": {(0, 0): "tanh", (1, 1): "tanh", (1.72, 0.67): "lecun_tanh"},
}


def _activations(given: Sequence[Any], *names: str) -> dict[str, str]:
    def named(activation: Any) -> str:
        kind = activation.WhichOneof("NonlinearityType")
        if kind not in _ACTIVATIONS:
            return "clipped_relu" if kind == "ReLU" else kind
        fields = getattr(activation, kind)
        return _ACTIVATIONS[kind][round(fields.alpha, 2), round(fields.beta, 2)]

    return dict(zip(names, map(named, given), strict=True))


def _stacked(mil: Mil, held: Any, gates: str, part: str, *shape: int) -> np.ndarray:
    parts = (getattr(held, gate + part) for gate in gates.split())
    return np.concatenate([weights_of(mil, each, shape).data for each in parts])


def _gates(mil: Mil, p: Any, held: Any, gates: str, *, biased: bool) -> dict[str, Any]:
    size = p.outputVectorSize
    return {
        "weight_ih": _stacked(mil, held, gates, "WeightMatrix", size, p.inputVectorSize),
        "weight_hh": _stacked(mil, held, gates, "RecursionMatrix", size, size),
        "bias": _stacked(mil, held, gates, "BiasVector", size) if biased else None,
    }


def _recurrent(mil: Mil, p: Any, x: Value, states: Sequence[Value], count: int) -> list[Value]:
    """The sequence and `count` states as MIL takes them. A state that is not given is zero."""
    steps, batch, *_ = mil.ranked(x, 5).shape
    rows = [mil.shaped(state, (-1, p.outputVectorSize)) for state in states]
    rows += [mil.b.constant(np.zeros(p.outputVectorSize, np.float32))] * (count - len(states))
    states = [mil.b.expand(state, (batch, p.outputVectorSize)) for state in rows]
    return [mil.shaped(x, (steps, batch, -1)), *states]


def _blobs(mil: Mil, results: Sequence[Value]) -> list[Value]:
    return [mil.ranked(mil.shaped(y, (*y.shape, 1, 1)), 5) for y in results]


def _course(p: Any, options: Any) -> dict[str, Any]:
    direction = "reverse" if p.reverseInput else "forward"
    return {"direction": direction, "output_sequence": options.sequenceOutput}


@layer("simpleRecurrent")
def _rnn(mil: Mil, p: Any, x: Value, *states: Value) -> list[Value]:
    (x, h), size = _recurrent(mil, p, x, states, 1), p.outputVectorSize
    operands = {
        "weight_ih": weights_of(mil, p.weightMatrix, (size, p.inputVectorSize)),
        "weight_hh": weights_of(mil, p.recursionMatrix, (size, size)),
        "bias": weights_of(mil, p.biasVector, [size]) if p.hasBiasVector else None,
        **_activations([p.activation], "activation"),
    }
    return _blobs(mil, mil.rnn(x=x, initial_h=h, **operands, **_course(p, p)))


@layer("gru")
def _gru(mil: Mil, p: Any, x: Value, *states: Value) -> list[Value]:
    x, h = _recurrent(mil, p, x, states, 1)
    operands = _gates(mil, p, p, "resetGate outputGate updateGate", biased=p.hasBiasVectors)
    operands |= _activations(p.activations, "recurrent_activation", "activation")
    return _blobs(mil, mil.gru(x=x, initial_h=h, **operands, **_course(p, p)))


def _lstm_weights(mil: Mil, p: Any, held: Any) -> dict[str, Any]:
    gates, options, size = "inputGate forgetGate outputGate", p.params, p.outputVectorSize
    weights = _gates(mil, p, held, f"{gates} blockInput", biased=options.hasBiasVectors)
    if options.forgetBias:
        ones = np.repeat(np.array([0, 1, 0, 0], np.float32), size)
        weights["bias"] = ones + weights["bias"] if options.hasBiasVectors else ones
    if options.hasPeepholeVectors:
        weights["peephole"] = _stacked(mil, held, gates, "PeepholeVector", size)
    return weights


def _lstm_settings(options: Any, activations: Sequence[Any]) -> dict[str, Any]:
    named = _activations(activations, "recurrent_activation", "cell_activation", "activation")
    named["activation"] = named["activation"].removeprefix("clipped_")  # it takes no gate's sum
    limit = options.cellClipThreshold or 50.0
    return {**named, "clip": limit, "coupled": options.coupledInputAndForgetGate}


@layer("uniDirectionalLSTM")
def _lstm(mil: Mil, p: Any, x: Value, *states: Value) -> list[Value]:
    x, h, c = _recurrent(mil, p, x, states, 2)
    operands = _lstm_weights(mil, p, p.weightParams) | _lstm_settings(p.params, p.activations)
    return _blobs(mil, mil.lstm(x=x, initial_h=h, initial_c=c, **operands, **_course(p, p.params)))


@layer("biDirectionalLSTM")
def _two_way_lstm(mil: Mil, p: Any, x: Value, *states: Value) -> list[Value]:
    """The states come and go as h and c of the forward layer, and then those of the other."""
    x, *states_in = _recurrent(mil, p, x, states, 4)
    h, c = (mil.concat(values=states_in[at::2], axis=1) for at in range(2))
    ahead, behind = (_lstm_weights(mil, p, held) for held in p.weightParams)
    operands = ahead | {f"{name}_back": weights for name, weights in behind.items()}
    operands |= _lstm_settings(p.params, p.activationsForwardLSTM)
    operands |= {"direction": "bidirectional", "output_sequence": p.params.sequenceOutput}
    y, *last = mil.lstm(x=x, initial_h=h, initial_c=c, **operands)
    halves = zip(*(mil.split(x=state, axis=1, num_splits=2) for state in last), strict=True)
    return _blobs(mil, [y, *(state for half in halves for state in half)])


@layer("topK", any_type=True, any_shape=True)
def _top(mil: Mil, p: Any, x: Value, count: Value | None = None) -> list[Value]:
    k = mil.integers(count) if count else p.K
    return mil.topk(x=x, k=k, axis=p.axis, ascending=p.useBottomK)


@layer("argSort", any_type=True, any_shape=True)
def _argsort(mil: Mil, p: Any, x: Value) -> Value:
    return mil.argsort(x=x, axis=p.axis, ascending=not p.descending)


@layer("whereNonZero", any_type=True, any_shape=True)
def _non_zero(mil: Mil, p: Any, x: Value) -> Value:
    return mil.non_zero(x=x)


@layer("reverseSeq", any_type=True)
def _reverse_sequence(mil: Mil, p: Any, x: Value, lengths: Value) -> Value:
    axes = {"batch_axis": p.batchAxis, "seq_axis": p.sequenceAxis}
    return mil.reverse_sequence(x=x, lengths=mil.integers(lengths), **axes)


@layer("NonMaximumSuppression")
def _suppression(mil: Mil, p: Any, boxes: Value, scores: Value, *given: Value) -> list[Value]:
    defaults = [p.iouThreshold, p.scoreThreshold, p.maxBoxes]
    overlap, least, most = list(given) + defaults[len(given) :]
    return mil.non_maximum_suppression(
        boxes=boxes,
        scores=scores,
        iou_threshold=overlap,
        score_threshold=least,
        max_boxes=mil.shaped(mil.integers(mil.b.constant(most)), ()),
        per_class_suppression=p.perClassSuppression,
    )


@layer("cropResize")
def _crop_resize(mil: Mil, p: Any, x: Value, boxes: Value) -> Value:
    height, width = p.targetSize or (1, 1)
    return mil.crop_resize(
        x=mil.shaped(x, x.shape[-4:]),
        roi=mil.ranked(boxes, 5),
        target_height=height,
        target_width=width,
        normalized_coordinates=p.normalizedCoordinates,
        spatial_scale=p.spatialScale or 1.0,
        box_coordinate_mode=choice(p.boxIndicesMode, "boxMode"),
        sampling_mode=SAMPLING[choice(p.mode, "samplingMethod")],
    )


_DISTRIBUTIONS = {
    "Normal": {"mean": "mean", "stddev": "stdDev"},
    "Uniform": {"low": "minVal", "high": "maxVal"},
    "Bernoulli": {"prob": "prob"},
}


@layer(*(f"random{name}{how}" for name in _DISTRIBUTIONS for how in ("Static", "Like", "Dynamic")))
def _random(mil: Mil, p: Any, given: Value | None = None) -> Value:
    (name,) = (name for name in _DISTRIBUTIONS if name in p.DESCRIPTOR.name)
    settings = {ours: getattr(p, theirs) for ours, theirs in _DISTRIBUTIONS[name].items()}
    shape = mil.shape_from(p, given) if given else p.outputShape
    return mil(f"random_{name.lower()}", shape=shape, seed=p.seed, **settings)


@layer("categoricalDistribution")
def _categorical(mil: Mil, p: Any, x: Value) -> Value:
    require(p.temperature in (0, 1), "a temperature is not supported")
    mode = "logits" if p.isLogits else "probs"
    return mil.random_categorical(x=x, mode=mode, size=p.numSamples, seed=p.seed)
