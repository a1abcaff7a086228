"""Links tasks and their coefficients into a program."""

from collections.abc import Iterable
from dataclasses import replace
from hashlib import sha256
from io import BytesIO
from itertools import chain, pairwise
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
    tasks: Iterable[Task], *, kernel: bytes = b"", share: Program | None = None, **attributes: Any
) -> Program:
    """A program that runs `tasks`, which are staged. The keywords are those of `Program`.

    The tasks' coefficients are placed behind the constants in `kernel`, a whole number of lines.
    Ahead of both comes the kernel of `share`, and what that holds already is not placed again.
    No task is kept, so their coefficients can be packed one at a time.
    """
    shared = share.kernel if share else b""
    constants = BytesIO(shared)  # which stays the same object unless something is added
    constants.seek(len(shared))
    constants.write(kernel)
    known = _streams(share) if share else {}
    offsets = {sha256().digest(): 0}
    descriptors = []
    for task, following in pairwise(chain(tasks, [None])):
        assert task is not None
        data = task.kernel.data if isinstance(task, NeuralTask) else b""
        if (key := sha256(data).digest()) not in offsets:
            candidates, end = known.get(data[:_OPENING], ()), constants.tell()
            offsets[key] = next((at for at in candidates if shared.startswith(data, at)), end)
            if offsets[key] == end:
                constants.write(data)
        if task.result.placement == Placement.CHAINED and (ring := _ring(following)):
            task = replace(task, result=replace(task.result, **ring._asdict()))
        descriptors.append(encode(task, offsets[key]))
    descriptors[-1].update(_LAST_TASK)
    return Program.from_tasks(descriptors, kernel=constants.getvalue(), **attributes)


def _streams(program: Program) -> dict[bytes, list[int]]:
    """Where the tasks' coefficients start in the program's kernel, by how they open."""
    found: dict[bytes, list[int]] = {}
    for start in {task["KernelDMASrc.CoeffBaseAddr[0].Addr"] for task in program.tasks()}:
        for size in range(LINE_BYTES, _OPENING + 1, LINE_BYTES):
            found.setdefault(program.kernel[start : start + size], []).append(start)
    return found


def _ring(consumer: Task | None) -> Staging | None:
    """The area through which a task takes a chained source."""
    sources = consumer.sources().values() if consumer else ()
    return next((s.staging for s in sources if s.placement == Placement.CHAINED), None)
