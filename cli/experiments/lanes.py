"""The same payload for each enabled lane of kernel DMA. The article saw no change in time."""

import numpy as np
from matplotlib.figure import Figure

from ...toolchain.assembly.assembler import assemble
from ...toolchain.assembly.tasks import NeuralTask, Operand, Shape, stage
from ...toolchain.formats.kernel import pack_kernel
from ...toolchain.formats.program import Program
from .lab import ARTICLE, Lab
from .results import Results
from .style import BLUE, GREY, GUIDE, PUBLISHED, log_ticks
from .workloads import KIB, STREAM_DEPTH, ports, weights

__all__ = ["draw", "measure"]

_LANES = [1, 2, 4, 8, 16]
_TASKS, _LANE_BYTES = 2, 128 * KIB  # the article has 32 tasks of 1 MiB for each lane


def _program(lanes: int) -> Program:
    channels = lanes * _LANE_BYTES // (2 * STREAM_DEPTH)
    source, result = Shape(STREAM_DEPTH, 1, 1), Shape(channels, 1, 1)
    x, y = ports(source, result)
    tasks = []
    for seed in range(_TASKS):
        matrix = weights(channels, STREAM_DEPTH, 1, 1, seed=seed).astype(np.float16)
        task = NeuralTask(
            source=Operand.of(x),
            result=Operand.of(y),
            input=source,
            output=result,
            kernel=pack_kernel(matrix, cores=lanes),
        )
        tasks.append(stage(task, 0, ARTICLE.l2_bytes))
    return assemble(tasks, inputs=[x], outputs=[y])


def measure(lab: Lab) -> Results:
    results = Results()
    for lanes in _LANES:
        report = lab.run(_program(lanes)).report
        assert report.device_seconds and report.kernel_bytes
        results.add("time", report.device_seconds * 1e6, "µs", at=(lanes, "lanes"))
        results.add("weights read", report.kernel_bytes / KIB, "KiB", at=(lanes, "lanes"))
    times = results.series("time").simulated
    results.add("time of 16 lanes over 1", times[-1] / times[0], "×", published=1)
    return results


def draw(results: Results, figure: Figure) -> None:
    lanes, _, times = results.series("time")
    axes = figure.subplots()
    axes.plot(lanes, lanes, color=GREY, label="if the lanes took turns", **GUIDE)
    axes.plot(lanes, times / times[0], "o-", color=BLUE, label="simulated")
    axes.plot([1, 16], [1, 1], label="article: about the same", **PUBLISHED)
    for count, time in zip(lanes, times, strict=True):
        point = (count, time / times[0])
        axes.annotate(f"{time:.1f} µs", point, (0, -19), textcoords="offset points", ha="center")
    log_ticks(axes, "x", _LANES)
    log_ticks(axes, "y", _LANES)
    payload = f"{_TASKS} tasks of {_LANE_BYTES // KIB} KiB"
    axes.set(xlabel=f"lanes, each with {payload}", ylabel="time, against one lane", ylim=0.65)
    axes.set_xlim(0.8, 20)
    axes.legend()
