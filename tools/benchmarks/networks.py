"""ResNet-18 through the compiler and the RTL. Each benchmark yields the rows of a table.

Imports wait until a measurement needs them, so that the engines' benchmarks do not pay for them.
"""

import runpy
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .measure import measure

__all__ = ["compiler", "resnet", "save_resnet"]


def _example() -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet18.py"))


def save_resnet(folder: Path, copies: int) -> None:
    """Writes a photograph, and a model of pretrained ResNet-18s that all look at it."""
    import numpy as np
    import onnx.compose

    example = _example()
    model = example["pretrained"]()
    others = [
        onnx.compose.add_prefix_graph(model.graph, f"{copy}/", rename_inputs=False)
        for copy in range(1, copies)
    ]
    for graph in others:
        graph.ClearField("input")
        model.graph.MergeFrom(graph)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "image.npy", example["photograph"]("chelsea"))


def _compile(folder: Path) -> int:
    from anesim.toolchain.compiler import compile_model
    from anesim.toolchain.containers import write_anec

    program = compile_model(folder / "model.onnx")
    write_anec(program, folder / "model.anec")
    return program.task_count


def _classify(folder: Path) -> tuple[int | None, float]:
    import numpy as np

    from anesim.sim import Model

    with Model(folder / "model.onnx", "native") as model:
        report = model.run([np.load(folder / "image.npy")]).report
    return report.cycles, report.sim_seconds


def resnet() -> Iterator[list[str]]:
    yield ["On `native`", "Cycles", "Simulation, s", "From the ONNX file, s", "Peak MB"]
    with tempfile.TemporaryDirectory() as name:
        measure(save_resnet, Path(name), 1)
        runs = [measure(_classify, Path(name)) for _ in range(2)]  # the first may build the chip
    (cycles, simulating), seconds, megabytes = runs[-1]
    yield ["ResNet-18", f"{cycles:,}", f"{simulating:.1f}", f"{seconds:.1f}", f"{megabytes:.0f}"]


def compiler() -> Iterator[list[str]]:
    yield ["From ONNX to `.anec`", "Model, MB", "Tasks", "Seconds", "Peak MB"]
    for title, copies in (("ResNet-18", 1), ("Ten of it in one graph", 10)):
        with tempfile.TemporaryDirectory() as name:
            measure(save_resnet, Path(name), copies)
            size = Path(name, "model.onnx").stat().st_size / 1e6
            tasks, seconds, megabytes = measure(_compile, Path(name))
        yield [title, f"{size:.0f}", f"{tasks}", f"{seconds:.1f}", f"{megabytes:.0f}"]
