"""Builds a program from NumPy arrays, without ONNX: one convolution, or a chain of layers.

program = build_program((8, 16, 16), [Conv(weights, bias, padding=1, activation="relu")])
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..hdl.registers import Placement, TaskType
from .assembly.assembler import assemble
from .assembly.tasks import NeuralTask, Operand, PlanarTask, Shape, Task, Window, stage
from .formats.kernel import FORMATS, pack_kernel
from .formats.program import Program
from .formats.tables import SIGMOID, TANH, Table
from .formats.tensor import SCRATCH_BAR, Tensor

__all__ = ["Affine", "Conv", "build_program"]

_OUTPUT_BAR, _INPUT_BAR = 4, 5
_TABLES = {None: None, "relu": None, "sigmoid": SIGMOID, "tanh": TANH}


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

    A result stays in L2 if it fits into a third of it, and goes through DRAM otherwise.
    """
    config = config or Config()
    if len(shape) not in (3, 4) or tuple(shape[:-3]) not in ((), (1,)):
        raise InputError(f"expected a shape (C, H, W), not {tuple(shape)}")
    if not isinstance(layers, Sequence) or not layers:
        raise InputError("expected a list of one or more layers")
    tensor = first = Tensor.planar("x", _INPUT_BAR, (1, *shape[-3:]), _type_name(dtype))
    third = config.l2_bytes // 3 & -64
    source, scratch = Operand.of(tensor), 0
    tasks: list[Task] = []
    for index, layer in enumerate(layers):
        if isinstance(layer, Conv):
            task: Task = _convolution(layer, tensor, source, config)
        elif isinstance(layer, Affine):
            task = _affine(layer, tensor, source)
        else:
            raise InputError(f"a layer is a Conv or an Affine, not {type(layer).__name__}")
        whole = task.output._replace(channels=task.groups * task.output.channels)
        dtype = _type_name(layer.dtype) if isinstance(layer, Conv) else "float16"
        tensor = Tensor.planar("y", SCRATCH_BAR, (1, *whole), dtype, scratch)
        source = Operand.resident((1 + index % 2) * third, whole, FORMATS[np.dtype(dtype)])
        if index + 1 == len(layers):
            tensor = replace(tensor, bar=_OUTPUT_BAR, offset=0)
            source = Operand.of(tensor)
        elif isinstance(layer, Conv) and isinstance(layers[index + 1], Affine) and task.groups == 1:
            source = Operand(Placement.CHAINED)
        elif source.group > third:
            source, scratch = Operand.of(tensor), scratch + tensor.strides[0]
        task = replace(task, result=_grouped(source, task.output))
        tasks.append(task)
    return assemble(
        _staged(tasks, config.l2_bytes, third),
        inputs=[first],
        outputs=[tensor],
        scratch_bytes=scratch,
    )


def _staged(tasks: list[Task], l2_bytes: int, third: int) -> list[Task]:
    """Stages sources below the resident results. A chained pair takes half of that room each."""
    residents = any(task.result.placement == Placement.RESIDENT for task in tasks)
    room = third if residents else l2_bytes
    staged = []
    for task in tasks:
        base = room // 2 if task.source.placement == Placement.CHAINED else 0
        limit = room // 2 if task.result.placement == Placement.CHAINED else room
        staged.append(stage(task, base, limit))
    return staged


def _grouped(operand: Operand, shape: Shape) -> Operand:
    return replace(operand, group=operand.channel * shape.channels)


def _type_name(dtype: DTypeLike) -> str:
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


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


def _convolution(layer: Conv, tensor: Tensor, source: Operand, config: Config) -> NeuralTask:
    weights = np.asarray(layer.weights)
    weights = weights if weights.dtype in FORMATS else _in_fp16("a weight", weights)
    weights = weights[:, :, None, None] if weights.ndim == 2 else weights
    _, channels, height, width = tensor.shape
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
    if not isinstance(layer.activation, Table) and layer.activation not in _TABLES:
        raise InputError(f"the activation is relu, sigmoid or tanh, not {layer.activation!r}")
    window = Window(weights.shape[2:], stride, padding)
    rows, columns = (
        (size + 2 * pad - taps) // step + 1
        for size, taps, step, pad in zip((height, width), *window, strict=True)
    )
    if min(rows, columns) < 1:
        raise InputError(f"a kernel of {window.size} is larger than its input of {height, width}")

    depthwise = 1 < groups == channels == len(weights)
    groups = 1 if depthwise else groups
    kernel = pack_kernel(
        weights,
        None if layer.bias is None else _in_fp16("a bias", layer.bias),
        layer.activation if isinstance(layer.activation, Table) else _TABLES[layer.activation],
        groups=groups,
        stride=stride,
        cores=config.cores,
        block_channels=1 if depthwise else config.pass_channels,
        sparse=layer.sparse,
    )
    inputs = Shape(channels // groups, height, width)
    return NeuralTask(
        source=_grouped(source, inputs),
        result=source,
        input=inputs,
        output=Shape(len(weights) // groups, rows, columns),
        groups=groups,
        window=window,
        kernel=kernel,
        unicast_inputs=int(depthwise),
        post_scale=_setting("scale", layer.scale),
        relu=layer.activation == "relu",
    )


def _affine(layer: Affine, tensor: Tensor, source: Operand) -> PlanarTask:
    if tensor.dtype != "float16":
        raise InputError(f"the planar engine takes float16, not {tensor.dtype}")
    shape = Shape(*tensor.shape[1:])
    return PlanarTask(
        type=TaskType.UNARY,
        source=source,
        result=source,
        input=shape,
        output=shape,
        scale=_setting("scale", layer.scale),
        bias=_setting("bias", layer.bias),
        relu=layer.relu,
    )
