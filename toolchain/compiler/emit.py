"""Packs the weights and assembles one job. Its plan holds only the states."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ..assembly.assembler import assemble
from ..assembly.tasks import NeuralTask
from ..formats.host import HostPlan
from ..formats.program import Program
from .coefficients import Coefficients
from .ports import Binding
from .schedule import Schedule

__all__ = ["emit"]

_SHARED_BARS = "the ports are too many for a BAR each and share two, so libane cannot bind them"


def emit(
    schedule: Schedule,
    binding: Binding,
    notes: Sequence[str],
    share: Program | None,
) -> Program:
    labels, pack = [task.label for task in schedule.tasks], cache(Coefficients.pack)
    tasks = [
        replace(task, kernel=pack(each.coefficients))
        if each.coefficients and isinstance(task, NeuralTask)
        else task
        for each, task in zip(schedule.tasks, schedule.staged, strict=True)
    ]
    return assemble(
        tasks,
        kernel=binding.constants,
        share=share,
        scratch_bytes=schedule.scratch_bytes,
        inputs=binding.inputs,
        outputs=binding.outputs,
        buffer_bytes={state.bar: binding.sizes[state.bar] for state in binding.states},
        host=HostPlan(
            (), (), states=tuple(binding.states), cursors=tuple(binding.cursors.values())
        ),
        layers=[label.layer for label in labels],
        metadata={
            "operators": [label.operator for label in labels],
            "notes": [_SHARED_BARS] * binding.shares_bars + [*notes],
        },
    )
