"""Small programs that put NumPy arrays through one part of the chip."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import numpy as np

from ...hdl.config import Config
from ...hdl.registers import TaskType
from ...sim import Model, Report
from ...toolchain.assembly.assembler import assemble
from ...toolchain.assembly.tasks import NeuralTask, Operand, PlanarTask, Shape, Task, stage
from ...toolchain.builder import Conv, build_program
from ...toolchain.formats.kernel import Kernel
from ...toolchain.formats.program import Program, Tensor

__all__ = ["DATA", "Rig", "from_hex", "table_words"]

DATA: dict[str, Any] = json.loads(files(__package__).joinpath("probes.json").read_text("utf-8"))

_TABLE_BYTES = 128
_OUTPUT_BAR = 4


def from_hex(words: str) -> np.ndarray:
    """FP16 numbers from their bits."""
    return np.array([int(word, 16) for word in words.split()], np.uint16).view(np.float16)


def table_words(name: str) -> np.ndarray:
    """One of the published lookup tables."""
    return from_hex(DATA["tables"][name]["words"]).view(np.uint16)


@dataclass(frozen=True)
class Rig:
    """Arrays are FP16, indexed by channel, row and column. Each call is one job."""

    engine: str
    config: Config = field(default_factory=Config)
    reports: list[Report] = field(default_factory=list)  # of the jobs so far

    def convolve(self, x: np.ndarray, layers: Sequence[Conv]) -> np.ndarray:
        return self._run(build_program(x.shape, layers, config=self.config), [x])

    def bypass(self, x: np.ndarray, table: str | None = None, **settings: Any) -> np.ndarray:
        """Through a core's post-processing alone. `settings` are those of `NeuralTask`."""
        if table:
            data = table_words(table).astype("<u2").tobytes().ljust(_TABLE_BYTES, b"\0")
            settings["kernel"] = Kernel(data=data, spans=((0, _TABLE_BYTES),), has_table=True)
        return self._run_task(NeuralTask, [x], x.shape, settings)

    def planar(self, *operands: np.ndarray, **settings: Any) -> np.ndarray:
        """Through the planar engine. `settings` are those of `PlanarTask`."""
        shape = operands[0].shape
        stored = (shape[0], 1, 1) if settings["type"] == TaskType.REDUCE else shape
        return self._run_task(PlanarTask, operands, stored, settings)

    def _run_task(
        self,
        kind: type[Task],
        arrays: Sequence[np.ndarray],
        stored: tuple[int, ...],
        settings: dict[str, Any],
    ) -> np.ndarray:
        shape = Shape(*arrays[0].shape)
        inputs = [
            Tensor.planar(name, _OUTPUT_BAR + 1 + i, (1, *shape))
            for i, name in enumerate(["source", "second"][: len(arrays)])
        ]
        output = Tensor.planar("result", _OUTPUT_BAR, (1, *stored))
        settings |= {tensor.name: Operand.of(tensor) for tensor in (*inputs, output)}
        task = stage(kind(input=shape, output=shape, **settings), 0, self.config.l2_bytes // 2)
        return self._run(assemble([task], inputs=inputs, outputs=[output]), arrays)

    def _run(self, program: Program, arrays: Sequence[np.ndarray]) -> np.ndarray:
        with (
            Model(program, engine=self.engine, config=self.config) as model,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "input .* NaN")  # some probes are about them
            run = model.run([array[None] for array in arrays])
        self.reports.append(run.report)
        (output,) = run.outputs.values()
        return output[0]
