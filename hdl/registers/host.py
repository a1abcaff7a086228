"""The registers that software reaches over AXI4-Lite, at their offsets in the M1's engine."""

from .schema import ASSUMED, NAMED, OURS, SILICON, Block, Evidence, Field, Register

__all__ = [
    "BARS",
    "CONTROL_BLOCKS",
    "COUNTER_BITS",
    "COUNTER_BYTES",
    "COUNTER_SLOTS",
    "COUNTER_WINDOW",
    "DEBUG",
    "EVENT_LINES",
    "HOST_FIELDS",
    "HOST_REGISTERS",
    "JOB_ENDED",
    "JOB_REGISTER",
    "JOB_SLOT",
    "KMEM_WINDOW",
    "L2_WINDOW",
    "LOG_ENTRIES",
    "LOG_ENTRY_BYTES",
    "LOG_WINDOW",
    "MONITOR",
    "QUEUES",
    "QUEUE_BYTES",
    "SLOTS",
    "TM",
    "TQ",
    "TUNING",
]

QUEUES = 8
QUEUE_BYTES = 0x148  # from one queue's registers to the next one's
SLOTS = 2
BARS = 32

EVENT_LINES = ("Event", "SecondEvent")  # how the names of each line's registers begin
JOB_ENDED = 5  # the kind of event that the M1 posts at the end of a job

KMEM_WINDOW = range(0x34000, 0x44000)
L2_WINDOW = range(0x100000, 0x300000)

COUNTER_BITS = 48
COUNTER_BYTES = 8  # from one counter's register to the next
COUNTER_SLOTS = 64
JOB_SLOT = 33  # among the counters, the word that tells whose they are
LOG_ENTRIES = 128
LOG_ENTRY_BYTES = COUNTER_SLOTS * COUNTER_BYTES
COUNTER_WINDOW = range(0x80200, 0x80200 + LOG_ENTRY_BYTES)
LOG_WINDOW = range(0x90000, 0x90000 + LOG_ENTRIES * LOG_ENTRY_BYTES)


def _word(name: str, offset: int, evidence: Evidence, meaning: str, count: int = 0) -> Register:
    return Register(name, offset, Field("Value", 0, 32, evidence, meaning), count=count or None)


_LAST_WORD = Field("LastWord", 16, 9, SILICON, "Length of the first descriptor in words, less one")
_CAUSE = "Why the job stopped early, or 0"
_JOB = (
    Field("Queue", 8, 3, OURS, "The job's queue"),
    Field("Slot", 11, 1, OURS, "The job's slot"),
)
_FAULT_TASK = Field("Task", 0, 16, OURS, "Position in the job of the task to blame")
_FAULT_FIELD = (
    Field("Register", 0, 26, OURS, "Address of the register to blame"),
    Field("Bit", 26, 5, OURS, "Lowest bit of the field to blame"),
)


def _event_line(line: int) -> tuple[Register, ...]:
    name, start = EVENT_LINES[line], 0x14 * (line + 1)
    return (
        _word(f"{name}Count", start, SILICON, f"Unread events on line {line}, one for each job"),
        Register(
            f"{name}Info",
            start + 0x4,
            Field("LastTask", 0, 16, SILICON, "The job's number of descriptors, less one"),
            Field("NID", 16, 8, SILICON, "The job's network id"),
            Field("Kind", 24, 4, SILICON, f"Always {JOB_ENDED}: a job has ended"),
            Field("Cause", 28, 4, OURS, _CAUSE),
        ),
        Register(f"{name}Task", start + 0x8, _FAULT_TASK),
        _word(f"{name}Time", start + 0xC, NAMED, "Cycles from reset to the event"),
        Register(f"{name}Field", start + 0x10, *_FAULT_FIELD),
    )


TM = Block(
    "TM",
    0x24000,
    "The task manager",
    _word("Addr", 0x00, SILICON, "Address of the first descriptor"),
    Register("Info", 0x04, Field("Count", 0, 16, SILICON, "Number of descriptors"), _LAST_WORD),
    Register(
        "Push",
        0x08,
        Field("Priority", 0, 8, SILICON, "A copy of the queue's priority, which we ignore"),
        Field("Queue", 8, 3, SILICON, "Writing this register queues Addr and Info here"),
        Field("Slot", 11, 1, ASSUMED, "Use the queue's second set of BARs"),
    ),
    Register("QueueEnable", 0x0C, Field("Enable", 12, 1, SILICON, "Queued jobs may start")),
    *_event_line(0),
    *_event_line(1),
    Register("EventJob", 0x3C, *_JOB),
    Register("Committed", 0x44, Field("NID", 16, 8, NAMED, "Network id of the last job started")),
    Register("Status", 0x54, Field("Idle", 0, 1, SILICON, "No job is running or queued")),
    Register("Error1", 0x58, Field("Cause", 0, 4, OURS, _CAUSE), *_JOB),
    Register("Error2", 0x5C, _FAULT_TASK),
    Register("Error3", 0x60, *_FAULT_FIELD),
    _word("IrqEnable1", 0x68, SILICON, "Set to 0x4000000 by the driver; no effect here"),
    Register("IrqAck", 0x6C, Field("Done", 1, 1, SILICON, "Write 1 once the events are read")),
    Register("IrqEnable2", 0x70, Field("Done", 1, 1, ASSUMED, "A finished job interrupts")),
)


def _slot(number: int, *, bars: int, size: int) -> tuple[Register, ...]:
    evidence = SILICON if number == 1 else NAMED
    return (
        _word(f"BAR{number}", bars, evidence, "A base address", count=BARS),
        Register(
            f"NID{number}",
            bars + 4 * BARS,
            Field("Valid", 0, 1, evidence, "Set by the driver; no effect here"),
            Field("NID", 8, 8, evidence, "Network id, which the job's event repeats"),
        ),
        Register(f"Size{number}", size, Field("LastWord", 16, 9, evidence, "Kept for TM.Info")),
        _word(f"Addr{number}", size + 4, evidence, "Kept for TM.Addr"),
    )


TQ = Block(
    "TQ",
    0x25000,
    "Task queue 0; the other seven follow, 0x148 bytes apart",
    _word("Status", 0x00, SILICON, "Software's mark that the queue is in use"),
    Register("Priority", 0x10, Field("Value", 0, 8, SILICON, "We start the largest first")),
    Register("Vacant", 0x14, Field("Slots", 0, SLOTS, ASSUMED, "One bit for each free slot")),
    _word("Info", 0x1C, NAMED, "No effect here"),
    *_slot(1, bars=0x20, size=0x130),
    *_slot(2, bars=0xAC, size=0xA4),
)

DEBUG = Block(
    "Debug",
    0x30000,
    "Steers the read-only window on KMem at 0x34000; the one on L2 is at 0x100000",
    Register("Core", 0x00, Field("Value", 0, 4, SILICON, "Whose KMem the window shows")),
)

TUNING = Block(
    "Tuning",
    0x80000,
    "The DMA engines' limits, in lines of 64 bytes",
    _word("KernelInFlight", 0x00, OURS, "Reads in flight for each core's stream"),
    _word("TileInFlight", 0x04, OURS, "Reads in flight for the sources"),
    _word("BurstLines", 0x08, OURS, "Length of the longest burst"),
)

MONITOR = Block(
    "Monitor",
    0x80100,
    "The progress of the running job",
    _word("TasksDone", 0x00, OURS, "Tasks of this job that have finished"),
    _word("Stalled", 0x04, OURS, "Cycles since the job last moved a word or computed"),
    _word("LogCount", 0x08, OURS, "Log entries since reset; entry n is at position n mod 128"),
)

JOB_REGISTER = Register(
    "Job",
    JOB_SLOT * COUNTER_BYTES,
    Field("Queue", 0, 3, OURS, "The job's queue"),
    Field("Slot", 3, 1, OURS, "The job's slot"),
    Field("Ended", 4, 1, OURS, "These are the job's final totals"),
)

# `hdl.register_map` adds the counters, which their units declare.
CONTROL_BLOCKS = (TM, TQ, DEBUG, TUNING, MONITOR)
HOST_FIELDS = {path: field for block in CONTROL_BLOCKS for path, field in block.fields.items()}
HOST_REGISTERS = {name: at for block in CONTROL_BLOCKS for name, at in block.addresses.items()}
