"""Links tasks and their coefficients into a program."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...hdl.config import LINE_BYTES
from ...hdl.registers import Placement
from ..formats.program import Program
from .encoder import encode
from .tasks import NeuralTask, Staging, Task

__all__ = ["assemble", "encode"]

_LAST_TASK = {"Header.LogEvents": 0x422, "Header.DebugLogEvents": 0xFFF86A}
_OPENING = 256  # bytes by which a stream is looked up


def assemble(
    tasks: Sequence[Task], *, kernel: bytes = b"", share: Program | None = None, **attributes: Any
) -> Program:
    """A program that runs `tasks`, which are staged. The keywords are those of `Program`.

    The tasks' coefficients are placed behind the constants in `kernel`, a whole number of lines.
    Ahead of both comes the kernel of `share`, and what that holds already is not placed again.
    """
    shared = share.kernel if share else b""
    constants, size = [part for part in (shared, kernel) if part], len(shared) + len(kernel)
    known = _streams(share) if share else {}
    offsets: dict[bytes, int] = {b"": 0}
    descriptors = []
    for index, task in enumerate(tasks):
        data = task.kernel.data if isinstance(task, NeuralTask) else b""
        if data not in offsets:
            candidates = known.get(data[:_OPENING], ())
            offsets[data] = next((at for at in candidates if shared.startswith(data, at)), size)
            if offsets[data] == size:
                size += len(data)
                constants.append(data)
        if task.result.placement == Placement.CHAINED and (ring := _ring(tasks, index + 1)):
            task = replace(task, result=replace(task.result, **ring._asdict()))
        descriptors.append(encode(task, offsets[data]))
    descriptors[-1].update(_LAST_TASK)
    return Program.from_tasks(descriptors, kernel=b"".join(constants), **attributes)


def _streams(program: Program) -> dict[bytes, list[int]]:
    """Where the tasks' coefficients start in the program's kernel, by how they open."""
    found: dict[bytes, list[int]] = {}
    for start in {task["KernelDMASrc.CoeffBaseAddr[0].Addr"] for task in program.tasks()}:
        for size in range(LINE_BYTES, _OPENING + 1, LINE_BYTES):
            found.setdefault(program.kernel[start : start + size], []).append(start)
    return found


def _ring(tasks: Sequence[Task], index: int) -> Staging | None:
    """The area through which task number `index` takes a chained source."""
    sources = tasks[index].sources().values() if index < len(tasks) else ()
    return next((s.staging for s in sources if s.placement == Placement.CHAINED), None)
