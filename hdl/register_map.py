"""The host's registers: the fixed blocks, and the counters that the units declare."""

from .counters import declared
from .registers import Block, Field, Register
from .registers.host import CONTROL_BLOCKS, COUNTER_BYTES, COUNTER_WINDOW, JOB_REGISTER
from .registers.schema import OURS
from .widths import WORD_BITS

__all__ = ["COUNTERS", "MAPPED_BLOCKS", "MAPPED_FIELDS", "MAPPED_REGISTERS"]

_TOTALS = [
    Register(
        counter.name,
        COUNTER_BYTES * counter.slot,
        Field("Value", 0, WORD_BITS, OURS, f"{counter.meaning}, low word first"),
        count=2,
    )
    for counter in declared()
]

COUNTERS = Block(
    "Counters",
    COUNTER_WINDOW.start,
    "Totals of the running or last job. The log at 0x90000 has a copy from the end of each task",
    *sorted([*_TOTALS, JOB_REGISTER], key=lambda register: register.offset),
)

MAPPED_BLOCKS = (*CONTROL_BLOCKS, COUNTERS)
MAPPED_FIELDS = {path: field for block in MAPPED_BLOCKS for path, field in block.fields.items()}
MAPPED_REGISTERS = {name: at for block in MAPPED_BLOCKS for name, at in block.addresses.items()}
