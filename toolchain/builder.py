"""Builds a program from NumPy arrays, without ONNX: one convolution, or a chain of layers.

program = build_program((8, 16, 16), [Conv(weights, bias, padding=1, activation="relu")])
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..hdl.config import Config
from ..hdl.errors import InputError
from .compiler import compile_network, fused
from .compiler.activations import ACTIVATIONS, Activation
from .formats.kernel import FORMATS
from .formats.program import Program
from .formats.tables import Table
from .formats.tensor import SCRATCH_BAR, Tensor
from .network import Builder, Refusal, Terminal, Value, Weights, windows
from .network.builder import sweeps

__all__ = ["Affine", "Conv", "build_program"]


@dataclass(frozen=True, eq=False)
class Conv:
    """`activation(scale * (weights ⋆ x + bias))` on the cores, with a result of type `dtype`.

    `weights` is [output][input in its group][row][column], or [output][input] for a 1×1 kernel.
    int8 and uint8 weights stay integers; any others are rounded to FP16. `padding` applies to
    both sides. `activation` is "relu", "sigmoid", "tanh" or a `Table`.
    """

    weights: np.ndarray
    bias: np.ndarray | None = None
    _: KW_ONLY
    stride: int | tuple[int, int] = 1
    padding: int | tuple[int, int] = 0
    groups: int = 1
    scale: float = 1.0
    activation: str | Table | None = None
    dtype: DTypeLike = "float16"
    sparse: bool = False  # leave zero weights out of the stream


@dataclass(frozen=True)
class Affine:
    """`scale * x + bias` on the planar engine. After a `Conv` the two run as a chained pair."""

    scale: float = 1.0
    bias: float = 0.0
    relu: bool = False


def build_program(
    shape: Sequence[int],
    layers: Sequence[Conv | Affine],
    *,
    dtype: DTypeLike = "float16",
    config: Config | None = None,
) -> Program:
    """A program that passes input "x" of `shape` (C, H, W) through `layers` to output "y".

    Each layer is one task, as it stands: nothing is folded into the weights.
    """
    if len(shape) not in (3, 4) or tuple(shape[:-3]) not in ((), (1,)):
        raise InputError(f"expected a shape (C, H, W), not {tuple(shape)}")
    if not isinstance(layers, Sequence) or not layers:
        raise InputError("expected a list of one or more layers")
    b, x = Builder(), Value("x", (1, *map(int, shape[-3:])))
    stored = _stored_type("x", x, dtype)
    b.network.inputs.append(Terminal("x", x, stored))
    for index, layer in enumerate(layers):
        if not isinstance(layer, Conv | Affine):
            raise InputError(f"a layer is a Conv or an Affine, not {type(layer).__name__}")
        with b.source(f"layer{index}", type(layer).__name__):
            if isinstance(layer, Conv):
                stored = _stored_type("y", x, layer.dtype)
                x = b.apply(replace(_convolution(b, layer, x), dtype=stored), x)
            else:
                settings = _setting("scale", layer.scale), _setting("bias", layer.bias)
                x, stored = b.apply(fused.Affine(layer.relu), x, *settings), "float16"
        if b.network.blockers:
            raise Refusal(b.network.blockers)
    b.output("y", x, stored)
    program = compile_network(b.finish(), config)
    assert isinstance(program, Program)  # the host has no fused operators, so a refusal stands
    return program


def _stored_type(name: str, x: Value, dtype: DTypeLike) -> str:
    """The type's name, if a tensor in DRAM can have it and the shape of `x`."""
    kind = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return Tensor.planar(name, SCRATCH_BAR, x.shape, kind).dtype


def _in_fp16(what: str, values: ArrayLike) -> np.ndarray:
    given = np.asarray(values)
    with np.errstate(over="ignore"):
        rounded = given.astype(np.float16)
    if (lost := given[np.isinf(rounded) & np.isfinite(given)]).size:
        raise InputError(f"{what} of {lost[0]:g} is beyond FP16, which ends at 65504")
    return rounded


def _setting(what: str, value: float) -> float:
    if np.ndim(value):
        raise InputError(f"a layer has one {what} for all elements")
    if _in_fp16(f"a {what}", value) == 0 != value:
        raise InputError(f"a {what} of {value:g} is 0 in FP16")
    return value


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or array.shape not in ((), (2,)) or array.min() < 0:
        raise InputError(f"a stride or a padding is one integer or two, from 0 up, not {value!r}")
    return tuple(np.broadcast_to(array, 2).tolist())


def _convolution(b: Builder, layer: Conv, x: Value) -> fused.Weighted:
    weights = np.asarray(layer.weights)
    weights = weights if weights.dtype in FORMATS else _in_fp16("a weight", weights)
    weights = weights[:, :, None, None] if weights.ndim == 2 else weights
    channels = x.shape[1]
    groups, stride, padding = layer.groups, _pair(layer.stride), _pair(layer.padding)
    shaped = weights.ndim == 4 and weights.size > 0
    if not shaped or weights.shape[1] * groups != channels or len(weights) % groups:
        raise InputError(
            f"weights of shape {weights.shape} do not fit {channels} channels in {groups} groups"
        )
    if layer.bias is not None and np.shape(layer.bias) != (len(weights),):
        raise InputError(f"{len(weights)} channels cannot take a bias of {np.shape(layer.bias)}")
    if not set(stride) <= {1, 2}:
        raise InputError(f"a stride is 1 or 2, not {layer.stride}")
    bias = np.zeros(len(weights)) if layer.bias is None else _in_fp16("a bias", layer.bias)
    stored = b.constant(Weights(weights, 8 * weights.itemsize, sparse=layer.sparse))
    conv = windows.Conv(sweeps(weights.shape[2:], stride, (), [(n, n) for n in padding]), groups)
    scale, activation = _setting("scale", layer.scale), _activation(layer.activation)
    return fused.Weighted(stored, conv, np.ones(len(weights)), bias, scale, activation)


def _activation(given: str | Table | None) -> Activation | None:
    if isinstance(given, Table):
        return Activation(given)
    if given not in (None, "relu", "sigmoid", "tanh"):
        raise InputError(f"the activation is relu, sigmoid or tanh, not {given!r}")
    return ACTIVATIONS[given]() if given else None
