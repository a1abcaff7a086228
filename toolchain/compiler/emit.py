"""Assembles the program, and says how the host is to run it."""

from collections.abc import Sequence
from dataclasses import replace

from ..assembly.assembler import assemble
from ..formats.host import HostPlan
from ..formats.program import Program
from .allocate import Allocation
from .ports import Binding
from .schedule import Schedule

__all__ = ["emit"]

_SHARED_BARS = "the ports are too many for a BAR each and share two, so libane cannot bind them"


def emit(
    schedule: Schedule,
    allocation: Allocation,
    binding: Binding,
    plan: HostPlan,
    notes: Sequence[str],
    share: Program | None,
) -> Program:
    labels = [draft.label for draft in schedule.drafts]
    return assemble(
        allocation.tasks,
        kernel=binding.constants,
        share=share,
        scratch_bytes=allocation.scratch_bytes,
        inputs=binding.inputs,
        outputs=binding.outputs,
        buffer_bytes={state.bar: binding.sizes[state.bar] for state in binding.states},
        host=replace(plan, states=tuple(binding.states), cursors=tuple(binding.cursors.values())),
        layers=[label.layer for label in labels],
        metadata={
            "operators": [label.operator for label in labels],
            "notes": [_SHARED_BARS] * binding.shares_bars + [*notes],
        },
    )
