"""Where the experiments run their programs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...hdl.config import PROFILES, Config
from ...sim.model import Model, Run
from ...sim.report import Counters
from ...sim.runners.arrays import random_array
from ...toolchain.compiler import compile_network
from ...toolchain.formats.program import Program
from ...toolchain.network import Network

__all__ = ["ARTICLE", "Lab", "joules", "seconds", "tera_ops"]

ARTICLE = PROFILES["article"]


@dataclass(frozen=True)
class Lab:
    engine: str = "auto"
    apple_resnet50: Program | None = None  # which is not ours to distribute
    model: Path | None = None  # a trained network, in place of one with seeded weights
    timm: Path | None = None  # a folder of networks that were exported from timm

    def run(self, job: Program | Network, config: Config = ARTICLE) -> Run:
        """One job, on pseudo-random inputs that depend on nothing but their shapes."""
        program = compile_network(job, config) if isinstance(job, Network) else job
        random = np.random.default_rng(0)
        with Model(program, self.engine, config) as model:
            return model.run([random_array(port, random) for port in program.plan.inputs])

    def time(self, job: Program | Network, config: Config = ARTICLE) -> float:
        """Seconds from doorbell to interrupt."""
        return seconds(self.run(job, config).report)


def seconds(counters: Counters) -> float:
    assert counters.device_seconds is not None, "only an RTL engine counts cycles"
    return counters.device_seconds


def joules(counters: Counters) -> float:
    """The engine's energy and DRAM's together."""
    assert counters.energy_joules is not None and counters.dram_energy_joules is not None
    return counters.energy_joules + counters.dram_energy_joules


def tera_ops(counters: Counters) -> float:
    """TOP/s, at two operations for each useful MAC."""
    return 2 * counters.macs / seconds(counters) / 1e12
