"""Compares the tensors that a container or a layout declares with what the tasks do to DRAM."""

from collections.abc import Iterator, Sequence

from ...hdl.config import LINE_BYTES
from ..formats.descriptor import Descriptor
from ..formats.program import SCRATCH_BAR, Program
from .traffic import traffic

__all__ = ["misfits"]


def misfits(program: Program, tasks: Sequence[Descriptor]) -> Iterator[str]:
    """A sentence for each declared tensor that cannot be what the tasks read or write."""
    read, written = traffic(tasks)
    for tensor in program.outputs:
        if tensor.bar not in written:
            others = ", ".join(map(str, sorted(written)))
            yield (
                f"output {tensor.name!r} is on BAR {tensor.bar}, which no task writes"
                + (f"; they write BAR {others}, and a layout can bind it" if others else "")
            )
        elif tensor.end > (end := max(a.end for a in written[tensor.bar])) + LINE_BYTES:
            yield f"output {tensor.name!r} spans {tensor.end} bytes, but the tasks write only {end}"

    backed = {*program.buffer_sizes(), *(cursor.bar for cursor in program.plan.cursors)}
    for bar in sorted(read.keys() - written.keys()):
        tensors = [tensor for tensor in program.inputs if tensor.bar == bar]
        if not tensors:
            if bar >= SCRATCH_BAR and bar not in backed:
                yield f"the tasks read BAR {bar}, and no input is on it"
            continue
        names = ", ".join(repr(tensor.name) for tensor in tensors)
        size, end = max(tensor.end for tensor in tensors), max(a.end for a in read[bar])
        if end > size + LINE_BYTES:
            yield f"input {names} spans {size} bytes, but the tasks read {end}"
        types = {access.dtype for access in read[bar] if access.dtype}
        if types and not types & {tensor.dtype for tensor in tensors}:
            declared = f"input {names} is {tensors[0].dtype}"
            yield f"{declared}, but the tasks read another type: {min(types)}"
