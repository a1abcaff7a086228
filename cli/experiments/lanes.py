"""The same payload for each enabled stream of kernel DMA. The article saw no change in time."""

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

_STREAMS = [1, 2, 4, 8, 16]
_TASKS, _STREAM_BYTES = 2, 128 * KIB  # the article has 32 tasks of 1 MiB for each stream


def _program(streams: int) -> Program:
    channels = streams * _STREAM_BYTES // (2 * STREAM_DEPTH)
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
            kernel=pack_kernel(matrix, cores=streams),
        )
        tasks.append(stage(task, 0, ARTICLE.l2_bytes))
    return assemble(tasks, inputs=[x], outputs=[y])


def measure(lab: Lab) -> Results:
    results = Results()
    for streams in _STREAMS:
        report = lab.run(_program(streams)).report
        assert report.device_seconds and report.kernel_bytes
        results.add("time", report.device_seconds * 1e6, "µs", at=(streams, "streams"))
        results.add("weights read", report.kernel_bytes / KIB, "KiB", at=(streams, "streams"))
    times = results.series("time").simulated
    results.add("time of 16 lanes over 1", times[-1] / times[0], "×", published=1)
    return results


def draw(results: Results, figure: Figure) -> None:
    streams, _, times = results.series("time")
    axes = figure.subplots()
    axes.plot(streams, streams, color=GREY, label="if the streams took turns", **GUIDE)
    axes.plot(streams, times / times[0], "o-", color=BLUE, label="simulated")
    axes.plot([1, 16], [1, 1], label="article: about the same", **PUBLISHED)
    for count, time in zip(streams, times, strict=True):
        point = (count, time / times[0])
        axes.annotate(f"{time:.1f} µs", point, (0, -19), textcoords="offset points", ha="center")
    log_ticks(axes, "x", _STREAMS)
    log_ticks(axes, "y", _STREAMS)
    payload = f"{_TASKS} tasks of {_STREAM_BYTES // KIB} KiB"
    axes.set(xlabel=f"streams, each with {payload}", ylabel="time, against one stream", ylim=0.65)
    axes.set_xlim(0.8, 20)
    axes.legend()
