"""Packs the weights and assembles one job. Its plan holds only the states."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..assembly.assembler import assemble
from ..assembly.tasks import NeuralTask, Task
from ..formats.host import HostPlan
from ..formats.kernel import Kernel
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
    labels = [task.label for task in schedule.tasks]
    return assemble(
        _packed(schedule),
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


def _packed(schedule: Schedule) -> Iterator[Task]:
    """The staged tasks with their kernels, each of which is kept only until its last use."""
    uses = Counter(task.coefficients for task in schedule.tasks)
    kernels: dict[Coefficients, Kernel] = {}
    for each, task in zip(schedule.tasks, schedule.staged, strict=True):
        if (coefficients := each.coefficients) and isinstance(task, NeuralTask):
            kernel = kernels.pop(coefficients, None) or coefficients.pack()
            uses[coefficients] -= 1
            if uses[coefficients]:
                kernels[coefficients] = kernel
            task = replace(task, kernel=kernel)
        yield task
