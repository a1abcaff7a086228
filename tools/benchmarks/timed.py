"""Times one workload on one engine, in whichever version of anesim Python finds.

`python -m tools.benchmarks.timed WORKLOAD ENGINE [NAME=N...]` prints the fields of `Timed` as JSON.
A workload is a name in `WORKLOADS`, or a folder with `model.onnx` and `image.npy`.
"""

import hashlib
import json
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from anesim.sim import Model

from .workloads import WORKLOADS

__all__ = ["Timed", "timed"]


class Timed(NamedTuple):
    cycles: int
    seconds: float  # from the doorbell to the interrupt
    digest: str  # of the outputs

    @property
    def rate(self) -> float:
        return self.cycles / self.seconds


def timed(workload: str, engine: str, repeats: int = 1, **size: int) -> Timed:
    """The fastest of some runs, each from power-up."""
    if workload in WORKLOADS:
        program, inputs = WORKLOADS[workload](**size)
    else:
        program, inputs = Path(workload, "model.onnx"), [np.load(Path(workload, "image.npy"))]
    runs = []
    for _ in range(repeats):
        with Model(program, engine) as model:
            run = model.run(inputs)
        digest = hashlib.sha256(b"".join(y.tobytes() for y in run.outputs.values())).hexdigest()
        runs.append(Timed(run.report.cycles or 0, run.report.sim_seconds, digest))
    return min(runs)


if __name__ == "__main__":
    workload, engine, *settings = sys.argv[1:]
    options = {name: int(value) for name, value in (each.split("=") for each in settings)}
    with mock.patch("time.perf_counter", time.process_time):  # so that other jobs do not count
        print(json.dumps(timed(workload, engine, **options)))
