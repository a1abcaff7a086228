"""What can be said of a program without running it: what it needs, and what we assume of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from ...hdl.config import LINE_BYTES, Config
from ...hdl.errors import InputError
from ..formats.descriptor import Descriptor
from ..formats.program import Program
from .assumptions import INFINITY, NEURAL, OVERFLOW_SIGN, PLANAR, TABLE_MODES, from_l2, has_table
from .infinities import in_constants, infinite_inputs
from .traffic import is_neural, stream_end, traffic
from .unknown import unknown_bits

__all__ = ["Review"]

_TABLE_MODE_OFFSET = 84
_MEASURED_TABLE_MODES = (0, 1, 2)
_INFINITE_RESULTS = ("saturated", "overflowed", "infinities")


class Review:
    """A program's tasks, as far as their chain is whole. The chip will fault on the rest."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.tasks: list[Descriptor] = []
        with suppress(InputError):
            self.tasks.extend(task for _, task in program.walk())

    def require(self, config: Config) -> None:
        """Refuse a program that lacks its kernel, or is meant for another configuration."""
        for index, task in enumerate(self.tasks):
            if not is_neural(task):
                continue
            if not config.l2_to_kmem and from_l2(task):
                raise InputError(f"task {index} takes coefficients from L2: set l2_to_kmem=true")
            # Memory is mapped in pages, so the chip itself would read zeros past the kernel's end.
            kernel = self._kernel(task)
            if kernel is not None and (needed := stream_end(task)) - len(kernel) >= LINE_BYTES:
                raise InputError(
                    f"task {index} reads {needed} bytes of coefficients, and the program has "
                    f"{len(kernel)}: its kernel is truncated or missing"
                )

    def assumptions(
        self,
        counts: Sequence[Mapping[str, int]] = (),
        buffers: Mapping[int, np.ndarray] | None = None,
    ) -> dict[str, list[int]]:
        """Each behaviour that is our assumption and that results depend on, with its tasks.

        Some show only in a run: in the raw `counts` of its tasks, or in its inputs' `buffers`.
        """
        met = {text: list(tasks) for text, tasks in self._assumptions.items()}
        infinite = set(met.pop(INFINITY, ()))
        infinite |= {i for i, own in enumerate(counts) if any(map(own.get, _INFINITE_RESULTS))}
        if bars := infinite_inputs(self.program, buffers or {}):
            infinite |= {i for i, t in enumerate(self.tasks) if bars & traffic([t]).read.keys()}
        met[OVERFLOW_SIGN] = [index for index, own in enumerate(counts) if own["saturated"]]
        met[INFINITY] = sorted(infinite)
        return {text: tasks for text, tasks in met.items() if tasks}

    def unknown_bits(self) -> dict[tuple[str, int], list[int]]:
        """Each register and mask of bits that we ignore and Apple never sets, with its tasks."""
        met = defaultdict(list)
        for index, task in enumerate(self.tasks):
            for bits in unknown_bits(task):
                met[bits].append(index)
        return dict(met)

    @cached_property
    def _assumptions(self) -> dict[str, list[int]]:
        met = defaultdict(list)
        for index, task in enumerate(self.tasks):
            for text, applies in (NEURAL if is_neural(task) else PLANAR).items():
                if applies(task):
                    met[text].append(index)
            if self._table_mode(task) not in (None, *_MEASURED_TABLE_MODES):
                met[TABLE_MODES].append(index)
            if in_constants(self.program, task):
                met[INFINITY].append(index)
        return met

    def _kernel(self, task: Descriptor) -> bytes | None:
        """The constants that the task's streams lie in, unless a run brings them."""
        if not task["Header.KernelBars.KBE0"]:
            return None
        return self.program.constants_at(task["Header.KernelBars.KBase0"])

    def _table_mode(self, task: Descriptor) -> int | None:
        kernel = self._kernel(task) if is_neural(task) and has_table(task) else None
        offset = task["KernelDMASrc.CoeffBaseAddr[0].Addr"] + _TABLE_MODE_OFFSET
        return kernel[offset] & 15 if kernel and offset < len(kernel) else None
