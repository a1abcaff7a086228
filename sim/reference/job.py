"""A job: the walk along its descriptors, and each task in turn."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...hdl.interface import Cause
from ...hdl.registers import BLOCKS, Placement
from ...toolchain.formats.descriptor import Descriptor
from .checks import broken_chain, check_task, is_valid_chain
from .elements import to_numbers
from .memory import Bytes, Memory, check_size
from .neural_task import run_neural_task
from .outcome import ReferenceFault, TaskCounters
from .planar_task import run_planar_task
from .stream import KernelReader
from .task import BoundTask
from .tensors import Tensors

__all__ = ["run_job"]

_M1 = Config()
_REGISTERS = {block.address + 4 * word for block in BLOCKS for word in range(block.words)}
_NAMES = {address: name for block in BLOCKS for name, address in block.addresses.items()}
# The fields that give a descriptor's address and size.
_FIRST_FIELDS = "TM.Addr.Value", "TM.Info.LastWord"
_LINK_FIELDS = "Header.NextPointer.NextPointer", "Header.Size.NextSize"


def run_job(
    dram: Mapping[int, Bytes],
    bars: Sequence[int],
    *,
    address: int,
    size: int,
    count: int,
    config: Config = _M1,
    l2: Bytes | None = None,
) -> list[TaskCounters]:
    """Run `count` tasks, the first from the descriptor of `size` bytes at `address`.

    `dram` gives the buffer behind each mapped address, in whole 64-byte lines, and `bars` the 32
    base addresses. The buffers and `l2` are changed in place. Raises `ReferenceFault` where the
    chip faults.
    """
    memories = (
        Memory.dram(dram),
        Memory.l2(np.zeros(config.l2_bytes, np.uint8) if l2 is None else l2),
    )
    finished: list[TaskCounters] = []
    tasks = _walk(memories[0], bars, address, size, count, config)
    position = 0
    try:
        for task in tasks:
            if task.chained_sources:
                raise broken_chain(task)
            run = [task]
            if task.result_placement == Placement.CHAINED:
                position += 1
                consumer = next(tasks, None)
                if consumer is None or not consumer.chained_sources:
                    position -= 1  # the producer is to blame
                    raise ReferenceFault(Cause.BROKEN_CHAIN, "L2.ResultCfg.ResultType")
                if not is_valid_chain(task, consumer):
                    raise broken_chain(consumer)
                run.append(consumer)
            counters, result = [TaskCounters() for _ in run], None
            for half, own in enumerate(counters):
                position = len(finished) + half
                result = _evaluate(run[half], result, *memories, own)
            finished += counters
            position = len(finished)
    except ReferenceFault as fault:
        fault.task, fault.finished = position, finished
        raise
    return finished


def _walk(
    dram: Memory, bars: Sequence[int], address: int, size: int, count: int, config: Config
) -> Iterator[BoundTask]:
    if count == 0:
        raise ReferenceFault(Cause.ZERO_DIMENSION, "TM.Info.Count")
    for index in range(count):
        address_field, size_field = _LINK_FIELDS if index else _FIRST_FIELDS
        data = dram.blaming(address_field).read(address - address % 4, size)
        task = BoundTask(_decode(data, size_field), bars, config)
        check_task(task, config)
        yield task
        if task["Header.Bars.TBE"]:
            address = task.bar("Bars.TBase", "Bars.TBE") + task["Header.NextPointer"]
            size = 4 * (task["Header.Size.NextSize"] + 1)
        else:
            address += size


def _decode(data: Bytes, size_field: str) -> Descriptor:
    try:
        descriptor = Descriptor.decode(data.tobytes())
    except InputError:  # shorter than its header
        raise ReferenceFault(Cause.BURST_OVERRUN, size_field) from None
    for position, address, words in descriptor.packets():
        if position + words >= len(descriptor.words):
            raise ReferenceFault(Cause.BURST_OVERRUN, _NAMES.get(address, f"{address:#x}"))
        for register in range(address, address + 4 * words, 4):
            if register not in _REGISTERS:
                raise ReferenceFault(Cause.UNKNOWN_REGISTER, f"{register:#x}")
    return descriptor


def _evaluate(
    task: BoundTask,
    chained: NDArray[np.generic] | None,
    dram: Memory,
    l2: Memory,
    counters: TaskCounters,
) -> NDArray[np.generic]:
    """Runs a task, which may take the `chained` result of the one before it."""
    check_size(*task.out_shape)
    tensors = Tensors(task, dram, l2)
    sources = [
        to_numbers(chained)
        if chained is not None and source.placement == Placement.CHAINED
        else tensors.read(source)
        for source in task.sources
    ]
    if task.neural:
        result = run_neural_task(task, sources[0], KernelReader(task, dram, l2), counters)
    else:
        result = run_planar_task(task, sources, counters)
    if task.result_placement != Placement.CHAINED:
        tensors.write(result)
    return result
