"""Names for what a random task exercises, to measure coverage and to group failures."""

import math

from ...hdl.config import Config
from ...hdl.registers import Format, Placement, TaskType
from ...toolchain.assembly.tasks import NeuralTask, PlanarTask, Task
from .dice import DTYPES

__all__ = ["features", "summary"]


def features(task: Task, config: Config) -> list[str]:
    size = DTYPES[task.source.format].itemsize
    ring = task.source.staging
    found = {
        f"from {task.source.placement.name}": True,
        f"to {task.result.placement.name}": True,
        "groups": task.groups > 1,
        "stride 2": 2 in task.window.stride,
        "padding": any(task.window.padding),
        "strips": bool(ring and min(ring.channel, ring.row) < task.input.width * size),
        "larger than L2": task.groups * math.prod(task.input) * size > config.l2_bytes,
        "broadcast": any(source.broadcast for source in task.sources().values()),
    }
    if isinstance(task, NeuralTask):
        found = _neural(task, config) | found
    elif isinstance(task, PlanarTask):
        found = {task.type.name: True} | found
        if task.second and task.type != TaskType.SCALE_BIAS:
            found[task.operation.name] = found[f"second {task.second.placement.name}"] = True
        if task.type == TaskType.REDUCE:
            found |= {f"reduce {task.reduction.name}": True, "reciprocal": task.reciprocal}
    return [name for name, present in found.items() if present]


def _neural(task: NeuralTask, config: Config) -> dict[str, bool]:
    kernel = task.kernel
    last_round = task.output.channels % (kernel.cores * kernel.block_channels)
    integers = kernel.has_weights and Format.FP16 not in (task.source.format, kernel.format)
    kind = "unicast" if task.unicast_inputs else "dense"
    return {
        kind if kernel.has_weights else "no weights": True,
        "integer MAC": integers,
        "integer operand": not integers
        and (task.source.format, kernel.format) != (Format.FP16,) * 2,
        "integer result": task.result.format != Format.FP16,
        "sparse": kernel.sparse,
        "bias": kernel.has_bias,
        "table": kernel.has_table,
        "transpose": task.transpose,
        "uneven last round": last_round > kernel.cores and last_round % kernel.cores != 0,
        "longer than KMem": any(size > config.kmem_bytes for _, size in kernel.spans),
        "run-time kernel": kernel.writer is not None,
        "kernel from L2": kernel.bar is None,
    }


def summary(task: Task) -> str:
    """The extents and addresses that a waveform would be read against."""
    size, stride, padding = task.window
    lines = [
        f"{task.groups} × {tuple(task.input)} to {tuple(task.output)}, "
        f"tiles of {task.tile_height}, window {size}, stride {stride}, padding {padding}"
    ]
    if isinstance(task, NeuralTask):
        kernel = task.kernel
        lines.append(
            f"kernel {kernel.format.name}, {kernel.cores} cores × {kernel.block_channels}, "
            f"streams of {[size for _, size in kernel.spans]}, unicast {task.unicast_inputs}"
        )
    for name, operand in (task.sources() | {"result": task.result}).items():
        place = (
            f"BAR {operand.bar}" if operand.placement == Placement.DMA else operand.placement.name
        )
        lines.append(
            f"{name} {operand.format.name} {place} + {operand.base:#x}, strides {operand.group:#x} "
            f"{operand.channel:#x} {operand.row:#x} {operand.broadcast} {operand.staging or ''}"
        )
    return "\n".join(line.rstrip() for line in lines)
