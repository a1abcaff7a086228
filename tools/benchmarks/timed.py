"""Times one workload on one engine, in whichever version of anesim Python finds.

`python -m tools.benchmarks.timed WORKLOAD [NAME=N...]` runs it on `native`, and prints the fields
of `Timed` and the peak memory as JSON. A workload is a name in `WORKLOADS`, `token`, or a folder
with `model.onnx` and `image.npy`.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anesim.sim import Model

from .measure import peak_megabytes
from .workloads import WORKLOADS

__all__ = ["Timed", "timed"]


class Timed(NamedTuple):
    cycles: int
    seconds: float  # of wall time, from the doorbell to the interrupt
    digest: str  # of the outputs

    @property
    def rate(self) -> float:
        return self.cycles / self.seconds


def timed(workload: str, engine: str, repeats: int = 1, **size: int) -> Timed:
    """The fastest of some runs, each from power-up."""
    return min(_summary(_run(workload, engine, size)) for _ in range(repeats))


def _run(workload: str, engine: str, size: dict[str, int]) -> Any:
    if workload == "token":
        from anesim.hdl.config import PROFILES
        from anesim.sim import Session
        from anesim.toolchain.llama import SMOLLM2, seeded

        with Session(seeded(SMOLLM2), engine, PROFILES["m1"], capacity=160) as session:
            return session.run([[1]])
    if workload in WORKLOADS:
        program, inputs = WORKLOADS[workload](**size)
    else:
        program, inputs = Path(workload, "model.onnx"), [np.load(Path(workload, "image.npy"))]
    with Model(program, engine) as model:
        return model.run(inputs)


def _summary(run: Any) -> Timed:
    digest = hashlib.sha256(b"".join(y.tobytes() for y in run.outputs.values())).hexdigest()
    return Timed(run.report.cycles or 0, run.report.sim_seconds, digest)


if __name__ == "__main__":
    workload, *settings = sys.argv[1:]
    options = {name: int(value) for name, value in (each.split("=") for each in settings)}
    print(json.dumps([*timed(workload, "native", **options), peak_megabytes()]))
