"""A program: descriptors, constants, and the buffers that they expect behind the BARs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ...hdl.config import LINE_BYTES, PAGE_BYTES
from ...hdl.errors import InputError
from .chain import MAX_TASKS, lay_out, link, walk
from .descriptor import MAX_DESCRIPTOR_BYTES, Descriptor, parse_value
from .host import HostPlan, Port, Steps
from .tensor import BAR_COUNT, MAX_MEMORY_BYTES, SCRATCH_BAR, Tensor

__all__ = ["KERNEL_BAR", "SCRATCH_BAR", "Program", "Tensor"]

KERNEL_BAR = 1


@dataclass(frozen=True, kw_only=True)
class Program:
    """BAR 0 points at `descriptors`, BAR 1 at `kernel` and BAR 3 at zeroed scratch.

    Only the bindings are checked here. A damaged chain is for `tasks` or the chip to find.
    """

    descriptors: bytes = field(repr=False)
    first_size: int  # of the first descriptor, in bytes; each one gives the size of the next
    task_count: int
    kernel: bytes = field(default=b"", repr=False)
    scratch_bytes: int = 0
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    buffer_bytes: Mapping[int, int] = field(default_factory=dict)  # by BAR, if tensors need less
    constants: Mapping[int, bytes] = field(default_factory=dict, repr=False)  # on further BARs
    host: HostPlan | None = None
    layers: tuple[str, ...] = ()  # for each task, the layer that it belongs to
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)  # JSON values

    def __post_init__(self) -> None:
        if not 1 <= self.task_count <= MAX_TASKS:
            raise InputError(f"a program has from 1 to {MAX_TASKS} tasks, not {self.task_count}")
        if self.first_size % 4 or not 4 <= self.first_size <= MAX_DESCRIPTOR_BYTES:
            raise InputError(f"the first descriptor cannot be {self.first_size} bytes long")
        if self.layers and len(self.layers) < self.task_count:
            raise InputError(f"{len(self.layers)} layer names for {self.task_count} tasks")
        for tensors in (self.inputs, self.outputs):
            for name, count in Counter(tensor.name for tensor in tensors).items():
                if count > 1:
                    raise InputError(f"{count} tensors are named {name!r}")
        for one, other in pairwise(sorted(self.inputs, key=lambda t: (t.bar, t.offset))):
            if one.bar == other.bar and other.offset < one.end:
                raise InputError(f"inputs {one.name!r} and {other.name!r} overlap on BAR {one.bar}")
        for bar, size in (*self.buffer_bytes.items(), (SCRATCH_BAR, self.scratch_bytes)):
            if size < 0 or not SCRATCH_BAR <= bar < BAR_COUNT:
                raise InputError(f"BAR {bar} cannot have a buffer of {size} bytes")
        if misplaced := [bar for bar in self.constants if not KERNEL_BAR < bar < BAR_COUNT]:
            raise InputError(f"BAR {misplaced[0]} cannot have constants of its own")
        if (total := self.memory_bytes) > MAX_MEMORY_BYTES:
            raise InputError(
                f"the program needs {total >> 20} MiB; the limit is {MAX_MEMORY_BYTES >> 20} MiB"
            )

    @classmethod
    def from_tasks(cls, tasks: Sequence[Descriptor], **rest: Any) -> Self:
        """Number and chain `tasks`. The keywords are the other attributes."""
        descriptors = link(tasks)
        rest |= {name: tuple(rest.get(name, ())) for name in ("inputs", "outputs", "layers")}
        return cls(descriptors=descriptors, first_size=tasks[0].size, task_count=len(tasks), **rest)

    @property
    def kernel_offset(self) -> int:
        return len(self.descriptors) + -len(self.descriptors) % LINE_BYTES

    @property
    def image(self) -> bytes:
        """The command buffer: the descriptors, then the kernel."""
        return self.descriptors.ljust(self.kernel_offset, b"\0") + self.kernel

    @property
    def plan(self) -> HostPlan:
        """The inputs and outputs as the user sees them: the tensors, unless `host` says more."""
        return self.host or HostPlan(
            tuple(Port(t.name, t.shape, t.dtype) for t in self.inputs),
            tuple(Port(t.name, t.shape, t.dtype) for t in self.outputs),
        )

    @property
    def jobs(self) -> tuple[Self]:
        return (self,)

    @property
    def segments(self) -> tuple[Steps | Self, ...]:
        """The host's steps and the chip's job in their order, as a `SplitProgram` gives them."""
        return self.plan.before, self, self.plan.after

    @property
    def memory_bytes(self) -> int:
        return self.kernel_offset + len(self.kernel) + sum(self.buffer_sizes().values())

    @property
    def copied_bytes(self) -> int:
        """What the host moves into the job's inputs and out of its outputs."""
        return sum(t.elements * np.dtype(t.dtype).itemsize for t in (*self.inputs, *self.outputs))

    def buffer_sizes(self) -> dict[int, int]:
        """Bytes, in whole pages, for each BAR that has a buffer apart from the image."""
        sizes: dict[int, int] = {}
        for bar, size in (
            (SCRATCH_BAR, self.scratch_bytes),
            *self.buffer_bytes.items(),
            *((bar, len(data)) for bar, data in self.constants.items()),
            *((tensor.bar, tensor.end) for tensor in (*self.inputs, *self.outputs)),
        ):
            sizes[bar] = max(sizes.get(bar, 0), size + -size % PAGE_BYTES)
        return {bar: size for bar, size in sorted(sizes.items()) if size}

    def buffers(self, arrays: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        """The bytes of each of those buffers before a job, given an array for each input."""
        buffers = {bar: np.zeros(size, np.uint8) for bar, size in self.buffer_sizes().items()}
        for bar, data in self.constants.items():
            if data:
                buffers[bar][: len(data)] = np.frombuffer(data, np.uint8)
        if len(arrays) != len(self.inputs):
            raise InputError(f"expected {len(self.inputs)} inputs, but got {len(arrays)}")
        for tensor, array in zip(self.inputs, arrays, strict=True):
            if np.size(array) != tensor.elements:
                raise InputError(
                    f"input {tensor.name!r} must have shape {tensor.shape}, not {np.shape(array)}"
                )
            tensor.view(buffers[tensor.bar])[...] = np.reshape(array, tensor.shape)
        return buffers

    def constants_at(self, bar: int) -> bytes | None:
        """What the program itself puts behind `bar`, unless that is left to inputs and tasks."""
        return self.kernel if bar == KERNEL_BAR else self.constants.get(bar)

    def walk(self) -> Iterator[tuple[int, Descriptor]]:
        """Each task with its offset in `descriptors`."""
        return walk(self.descriptors, self.first_size, self.task_count)

    def tasks(self) -> list[Descriptor]:
        return [task for _, task in self.walk()]

    def patched(self, index: int, key: str | int, value: int | float | str) -> Self:
        """A copy in which task `index` has `value` in the field or register `key`.

        An integer is the field's bits. Anything else is read by `parse_value`.
        """
        if not 0 <= index < self.task_count:
            raise InputError(f"there is no task {index}: the last is {self.task_count - 1}")
        placed = list(self.walk())
        offset, task = placed[index]
        size = task.size
        task[key] = parse_value(key, str(value)) if isinstance(value, float | str) else value
        if task.size == size:
            area = self.descriptors[:offset] + task.encode() + self.descriptors[offset + size :]
        else:
            area = lay_out([task for _, task in placed])
        return replace(self, descriptors=area, first_size=placed[0][1].size)
