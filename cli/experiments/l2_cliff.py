"""A chain of matrix products, whose activations stay in L2 for as long as two of them fit."""

from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

from ...toolchain.assembly.assembler import assemble
from ...toolchain.assembly.tasks import NeuralTask, Operand, Shape, stage
from ...toolchain.formats.kernel import pack_kernel
from ...toolchain.formats.program import Program
from ...toolchain.formats.tensor import SCRATCH_BAR, Tensor
from .lab import ARTICLE, Lab, tera_ops
from .results import Results
from .style import BLUE, GREY, GUIDE, PUBLISHED
from .workloads import KIB, MIB, ports, weights

__all__ = ["draw", "measure"]

_CHANNELS, _WIDTH = 128, 128
_SIZES = [n * KIB for n in (256, 512, 1024, 1056, 1536, 2048, 3072)]
_FITS, _SPILLS = MIB, 2 * MIB

# From sbryngelson/ane-guide, chapters 9 and 33: a chain of 96 layers, which moves 426 MB in all.
# At its 79 GB/s and 4.8 TFLOP/s, that makes 128 channels.
_PUBLISHED_TOPS = {_FITS: 12.0, _SPILLS: 4.8}
_PUBLISHED_MB = {_SPILLS: 426 / 96}


def _chain(size: int) -> Program:
    """Three layers on activations of `size` bytes. The middle one is like any in a long chain."""
    shape = Shape(_CHANNELS, size // (2 * _CHANNELS * _WIDTH), _WIDTH)
    x, y = ports(shape, shape)
    half = ARTICLE.l2_bytes // 2
    if size <= half:
        inner = [Operand.resident(base, shape) for base in (half, 0)]
    else:
        inner = [
            Operand.of(Tensor.planar("spilled", SCRATCH_BAR, x.shape, offset=offset))
            for offset in (0, size)
        ]
    tasks = []
    for seed, (source, result) in enumerate(pairwise([Operand.of(x), *inner, Operand.of(y)])):
        kernel = pack_kernel(weights(_CHANNELS, _CHANNELS, 1, 1, seed=seed).astype(np.float16))
        task = NeuralTask(source=source, result=result, input=shape, output=shape, kernel=kernel)
        tasks.append(stage(task, 0, half))
    return assemble(tasks, inputs=[x], outputs=[y], scratch_bytes=2 * size)


def measure(lab: Lab) -> Results:
    results = Results()
    for size in _SIZES:
        layer, at = lab.run(_chain(size)).report.tasks[1], (size / MIB, "MiB")
        assert layer.dram_read_bytes is not None and layer.dram_write_bytes is not None
        moved = (layer.dram_read_bytes + layer.dram_write_bytes) / 1e6
        for quantity, value, unit, published in (
            ("speed", tera_ops(layer), "TOP/s", _PUBLISHED_TOPS.get(size)),
            ("DRAM traffic", moved, "MB a layer", _PUBLISHED_MB.get(size)),
        ):
            results.add(quantity, value, unit, published=published, at=at)
            if published:
                results.add(f"{quantity} at {size // MIB} MiB", value, unit, published=published)
    return results


def draw(results: Results, figure: Figure) -> None:
    panels = {"speed": "TOP/s", "DRAM traffic": "DRAM traffic of a layer (MB)"}
    for axes, (quantity, label) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        sizes, published, simulated = results.series(quantity)
        axes.plot(sizes, simulated, "o-", color=BLUE, markersize=4, label="simulated")
        axes.plot(sizes, published, label="ANE guide", **PUBLISHED)
        axes.axvline(_FITS / MIB, color=GREY, label="two activations fill L2", **GUIDE)
        axes.set(xlabel="one activation (MiB)", ylabel=label, xlim=0)
    figure.axes[0].set(ylim=(0, 13))
    figure.axes[0].legend(loc="lower right")
