"""What passes between the control side (task manager, ControlDMA, counters) and the datapath."""

from typing import Any

from amaranth.hdl import Value
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from .config import MAX_BURST_LINES, MAX_CORES, MAX_KERNEL_IN_FLIGHT, MAX_TILE_IN_FLIGHT
from .doc import Doc
from .registers import DESCRIPTOR_LAYOUT, field
from .widths import (
    CORE,
    DRAM_ADDRESS_BITS,
    L2_ADDRESS_BITS,
    REGISTER_ADDRESS_BITS,
    TASK_INDEX_BITS,
    WORD_BITS,
)

__all__ = [
    "Activity",
    "Cause",
    "DatapathPort",
    "DebugRead",
    "Fault",
    "ParsedTask",
    "Phase",
    "Tuning",
    "blame",
]


class ParsedTask(data.Struct):
    """One descriptor, with the base addresses that its header selects."""

    registers: DESCRIPTOR_LAYOUT
    source1_bar: Doc(DRAM_ADDRESS_BITS, "the base of source 1")
    source2_bar: Doc(DRAM_ADDRESS_BITS, "the base of source 2")
    result_bar: Doc(DRAM_ADDRESS_BITS, "the base of the result")
    kernel_bar: Doc(DRAM_ADDRESS_BITS, "the base of the coefficients")
    index: Doc(TASK_INDEX_BITS, "position in the job")
    last: Doc(1, "the job ends with this task")


class Cause(enum.Enum, shape=4):
    """Why a job stopped."""

    NONE = 0
    BURST_OVERRUN = 1  # a packet, or the header, runs past the end of its descriptor
    UNKNOWN_REGISTER = 2
    ZERO_DIMENSION = 3
    SHORT_KERNEL = 4
    UNIMPLEMENTED = 5
    OUTSIDE_L2 = 6
    BUS_ERROR = 7  # an unmapped address, or a slave's error
    BROKEN_CHAIN = 8
    STAGING_TOO_SMALL = 9
    DMA_DISABLED = 10  # the task needs a transfer that its DMA registers switch off


class Fault(data.Struct):
    cause: Cause
    task: Doc(TASK_INDEX_BITS, "position in the job")
    register: Doc(REGISTER_ADDRESS_BITS, "the byte address of the register to blame")
    bit: Doc(range(WORD_BITS), "the lowest bit of its field")


def blame(fault: data.View, cause: Cause, path: str, task: Value, core: Any = 0) -> list[Any]:
    """The assignments that make `fault` name a cause, a descriptor field and a task.

    For a register that KernelDMA has for each core, `path` names core 0's.
    """
    culprit = field(path)
    return [
        fault.cause.eq(cause),
        fault.task.eq(task),
        fault.register.eq(culprit.address + 4 * core),
        fault.bit.eq(culprit.lsb),
    ]


class Phase(enum.Enum, shape=3):
    """What one cycle of a job went on. Every phase but COMPUTE is a stall."""

    DESCRIPTOR = 0  # fetching or decoding the task
    COMPUTE = 1  # the planar engine took a step, or a core did and none lacked coefficients
    KERNEL = 2  # waiting for coefficients
    SOURCE = 3  # waiting for input rows
    OPERAND = 4  # reading L2 and shifting
    DRAIN = 5  # post-processing the sums
    WRITE = 6  # waiting for DRAM to take the result


class Activity(data.Struct):
    """What the datapath did in one cycle."""

    phase: Doc(Phase, "what the cycle went on")
    kernel_line: Doc(1, "a line of coefficients arrived from DRAM for the running task")
    prefetch_line: Doc(1, "a line of coefficients arrived from DRAM for the task after it")
    source_line: Doc(1, "a line of a source arrived from DRAM for the running task")
    early_line: Doc(1, "a line of a source arrived from DRAM for the task after it")
    result_line: Doc(1, "a line of the result left for DRAM")
    cores: Doc(MAX_CORES, "a bit for each core that took a step")
    planar: Doc(1, "the planar engine took a step")


class Tuning(data.Struct):
    """The DMA engines' limits, in lines. Each is at least 1 and at most its maximum in `config`."""

    kernel_in_flight: Doc(range(MAX_KERNEL_IN_FLIGHT + 1), "for each core's stream")
    tile_in_flight: Doc(range(MAX_TILE_IN_FLIGHT + 1), "for the sources together")
    burst_lines: Doc(range(MAX_BURST_LINES + 1), "in the longest burst")


class DebugRead(data.Struct):
    """A read of one word through the window on L2, or on one core's KMem."""

    address: Doc(L2_ADDRESS_BITS, "in bytes, a multiple of 4")
    kmem: Doc(1, "it reads KMem, and not L2")
    core: Doc(CORE, "whose KMem")


DatapathPort = wiring.Signature(
    {
        # The datapath studies a task and prefetches its coefficients before it accepts it.
        "task": Out(stream.Signature(ParsedTask)),
        "retire": In(Doc(1, "pulses once for each task, in order, when its results are in place")),
        "starved": In(Doc(1, "nothing can run, or retire, until another task arrives")),
        "fault": In(Doc(Fault, "any cause but NONE, for one cycle or more")),
        "flush": Out(Doc(1, "resets the datapath but not its memories; nothing may be in flight")),
        "activity": In(Activity),
        "tuning": Out(Tuning),
        "debug_read": Out(stream.Signature(DebugRead)),  # one at a time
        "debug_word": In(stream.Signature(WORD_BITS, always_ready=True)),
    }
)
