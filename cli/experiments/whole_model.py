"""One decoded token of a whole language model: SmolLM2-135M's dimensions, with seeded weights."""

import functools
import math

import numpy as np

from ...sim.report import Report
from ...sim.session import Session
from ...toolchain.llama import PARTS, SMOLLM2, part_of, seeded
from .lab import ARTICLE, Lab

__all__ = ["CAPACITY", "MODEL", "milliseconds_by_part", "step", "streamed_bytes"]

MODEL = SMOLLM2
CAPACITY = 128

_BYTES = {"fp16": 2, "int8": 1, "4bit": 0.5}


def streamed_bytes(form: str) -> float:
    """The weights that a token passes through: every matrix but the table of embeddings."""
    shapes = (shape for name, shape in MODEL.shapes() if part_of(name) == "weights")
    return _BYTES[form] * sum(map(math.prod, shapes))


@functools.cache  # two experiments share these, and each takes many seconds
def step(lab: Lab, form: str, capacity: int) -> Report:
    """The token that fills the cache."""
    model, random = seeded(MODEL, form), np.random.default_rng(0)
    shape = (1, MODEL.kv_heads, capacity - 1, MODEL.head_width)
    with Session(model, lab.engine, ARTICLE, capacity=capacity) as session:
        session.reset({port.name: random.standard_normal(shape) for port in model.inputs[3:]})
        return session.run([[0]]).report


def milliseconds_by_part(report: Report) -> dict[str, float]:
    times = dict.fromkeys(PARTS, 0.0)
    for task in report.tasks:
        times[part_of(task.layer or "")] += 1e3 * (task.device_seconds or 0)
    return times
