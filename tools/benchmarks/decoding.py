"""What a language model's steps cost the host. It has SmolLM2-135M's size, and seeded weights."""

import time
from typing import NamedTuple

import psutil

from anesim.hdl.config import PROFILES
from anesim.sim import Session
from anesim.toolchain.llama import SMOLLM2, seeded

from .measure import measure

__all__ = ["decoding"]

_STEPS = 3


class _Step(NamedTuple):
    cycles: int
    seconds: float
    sim_seconds: float
    megabytes: float  # resident once it has ended


def decoding() -> list[list[str]]:
    """The prompt's step compiles both programs and uploads the weights."""
    steps, _, peak = measure(_decode)
    rows = [["Decoding in FP16", "Cycles", "Wall time", "Outside the simulation", "Memory"]]
    for index, (cycles, seconds, simulated, megabytes) in enumerate(steps):
        name = f"Token {index}" if index else "A prompt of 16 tokens"
        outside = f"{1 - simulated / seconds:.1%}"
        rows.append([name, f"{cycles:,}", f"{seconds:.1f} s", outside, f"{megabytes:,.0f} MB"])
    return [*rows, ["Peak", "", "", "", f"{peak:,.0f} MB"]]


def _decode() -> list[_Step]:
    steps, tokens = [], list(range(16))
    with Session(seeded(SMOLLM2), "native", PROFILES["m1"], capacity=160) as session:
        for _ in range(1 + _STEPS):
            started = time.perf_counter()
            run = session.run([tokens])
            seconds = time.perf_counter() - started
            tokens, report = [run.outputs["logits"][0, -1].argmax()], run.report
            resident = psutil.Process().memory_info().rss / 1e6
            steps.append(_Step(report.cycles or 0, seconds, report.sim_seconds, resident))
    return steps
