"""Names for what a random task exercises, to measure coverage and to group failures."""

import math
import re

from ...hdl.config import Config
from ...hdl.registers import BinaryPoint, Format, PaddingMode, Placement, PlanarOpMode, TaskType
from ...toolchain.assembly.tasks import NeuralTask, Operand, PlanarTask, Task
from .dice import DTYPES
from .geometry import reduces

__all__ = ["are_alternatives", "features", "summary"]

# Of the features that match one of these, a task has at most one.
_ALTERNATIVES = [
    *(f"{word} [A-Z]+" for word in ("from", "to", "second", "padding", "reduce")),
    *("|".join(kind.__members__) for kind in (TaskType, PlanarOpMode)),
    *("dense|unicast|no weights", "maximum|unit weights", "integer MAC|integer operand"),
    *(".-bit palette", "masks only|sparse", "rsqrt|reciprocal"),
]


def features(task: Task, config: Config) -> list[str]:
    sources = task.sources().values()
    size = DTYPES[task.source.format].itemsize
    run = min(map(_ring_row_bytes, sources))
    slides = not isinstance(task, PlanarTask) or task.type == TaskType.POOL
    padded = slides and any(task.window.padding)
    found = {
        f"from {task.source.placement.name}": True,
        f"to {task.result.placement.name}": True,
        "groups": task.groups > 1,
        "depth": task.depth > 1,
        "stride 2": 2 in task.window.stride,
        f"padding {PaddingMode(task.padding_mode or 0).name}": padded,
        "strips": run < task.input.width * size,
        "narrowest strips": run == 16 < task.input.width * size,
        "larger than L2": task.groups * math.prod(task.input) * size > config.l2_bytes,
        "broadcast": any(source.broadcast for source in sources),
        "interleaved source": any(source.interleave > 1 for source in sources),
        "interleaved result": task.result.interleave > 1,
        "transposed source": any(source.transposed for source in sources),
        "transpose": task.transpose,
        "in place": task.result == task.source,
        "loads ahead": task.loads_ahead and task.source.placement != Placement.RESIDENT,
    }
    if isinstance(task, NeuralTask):
        found = _neural(task, config) | found
    elif isinstance(task, PlanarTask):
        found = _planar(task) | found
    return [name for name, present in found.items() if present]


def are_alternatives(first: str, second: str) -> bool:
    return any(re.fullmatch(each, first) and re.fullmatch(each, second) for each in _ALTERNATIVES)


def _ring_row_bytes(source: Operand) -> float:
    ring = source.staging
    staged = ring and source.placement != Placement.KEPT and "w" not in source.broadcast
    return min(ring.channel, ring.row) if ring and staged else math.inf


def _neural(task: NeuralTask, config: Config) -> dict[str, bool]:
    kernel = task.kernel
    last_round = task.output.channels % (kernel.cores * kernel.block_channels)
    integers = kernel.has_weights and Format.FP16 not in (task.source.format, kernel.format)
    windowed = kernel.has_weights or task.unit_weights
    return {
        ("unicast" if task.unicast_inputs else "dense") if windowed else "no weights": True,
        "maximum" if task.maximum else "unit weights": task.unit_weights,
        "integer MAC": integers,
        "integer operand": not integers
        and (task.source.format, kernel.format) != (Format.FP16,) * 2,
        "integer result": task.result.format != Format.FP16,
        "binary point 0": task.binary_point == BinaryPoint.INTEGER_KERNEL,
        f"{kernel.palette_bits}-bit palette": kernel.palette_bits > 0,
        "masks only" if kernel.binary else "sparse": kernel.sparse,
        "small source": kernel.sparse and kernel.small_source,
        "phases": kernel.phases != (1, 1),
        "narrow plane": task.output.width <= 8,
        "scales": kernel.has_scales,
        "bias": kernel.has_bias,
        "table": kernel.has_table,
        "uneven last round": last_round > kernel.cores and last_round % kernel.cores != 0,
        "longer than KMem": any(size > config.kmem_bytes for _, size in kernel.spans),
        "run-time kernel": kernel.writer is not None,
        "kernel from L2": kernel.bar is None,
    }


def _planar(task: PlanarTask) -> dict[str, bool]:
    found = {
        task.type.name: True,
        "square": task.square,
        "negated first": task.negate_first,
        "integer source": any(each.format != Format.FP16 for each in task.sources().values()),
    }
    if task.second and task.type != TaskType.SCALE_BIAS:
        found[task.operation.name] = found[f"second {task.second.placement.name}"] = True
    if reduces(task):
        found[f"reduce {task.reduction.name}"] = True
        found["rsqrt" if task.square_root else "reciprocal"] = task.reciprocal
        found["epsilon"] = task.epsilon != 0
    return found


def summary(task: Task) -> str:
    """The extents and addresses that a waveform would be read against."""
    size, stride, padding = task.window
    lines = [
        f"{task.groups} groups × {task.depth} × {tuple(task.input)} to {tuple(task.output)}, "
        f"tiles of {task.tile_height}, window {size}, stride {stride}, padding {padding}"
    ]
    if isinstance(task, NeuralTask):
        kernel = task.kernel
        lines.append(
            f"kernel {kernel.format.name}, {kernel.cores} cores × {kernel.block_channels}, "
            f"phases {kernel.phases}, streams of {[size for _, size in kernel.spans]}, "
            f"unicast {task.unicast_inputs}"
        )
    operands = task.sources() | {"result": task.result}
    return "\n".join(lines + [f"{name} {_place(each)}" for name, each in operands.items()])


def _place(at: Operand) -> str:
    words = [at.format.name, at.placement.name]
    if at.placement != Placement.CHAINED:
        words += [f"BAR {at.bar} +" * (at.bar > 0), f"{at.base:#x}, strides (group, channel, row)"]
        words += [f"{at.group:#x} {at.channel:#x} {at.row:#x}"]
    words += [f"interleave {at.interleave}" * (at.interleave > 1), "transposed" * at.transposed]
    words += [at.broadcast and f"broadcast {at.broadcast}"]
    if ring := at.staging:
        words += [f"L2 {ring.base:#x}, strides (channel, row) {ring.channel:#x} {ring.row:#x}"]
    return " ".join(filter(None, words))
