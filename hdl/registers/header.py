"""The words that open a task descriptor: its identity, its link and its base-address selectors."""

from .schema import NAMED, PROGRAMS, SILICON, Block, Field, Register

__all__ = ["HEADER"]


def _selector(name: str, enable: str, lsb: int, what: str) -> tuple[Field, Field]:
    return (
        Field(name, lsb, 5, PROGRAMS, f"Which BAR holds {what}"),
        Field(enable, lsb + 5, 1, PROGRAMS, f"Use {name}; if clear, the base is 0"),
    )


def _spare_selector(index: int) -> tuple[Field, Field]:
    return (
        Field(f"KBase{index}", 6 * index, 5, NAMED, "A further coefficient BAR"),
        Field(f"KBE{index}", 6 * index + 5, 1, NAMED, f"Use KBase{index}"),
    )


# The address only names header words in faults and listings. No packet can write to it.
HEADER = Block(
    "Header",
    0xFF0000,
    "Ten words, or eleven if TDE is set, ahead of the packets",
    Register(
        "Id",
        0x00,
        Field("TID", 0, 16, PROGRAMS, "The task's number in its program"),
        Field("NID", 16, 8, SILICON, "Network id, which the driver writes into the first task"),
        Field("LNID", 24, 1, PROGRAMS, "Set in all tasks but the first"),
        Field("EON", 25, 1, PROGRAMS, "Set in the last task; it is the count that ends a job"),
    ),
    Register(
        "Size",
        0x04,
        Field("ExeCycles", 0, 16, NAMED, "The compiler's time estimate, in an unknown unit"),
        Field("NextSize", 16, 9, PROGRAMS, "Length of the next descriptor in words, less one"),
    ),
    Register("LogEvents", 0x08, Field("LogEvents", 0, 24, NAMED, "Event mask")),
    Register("Exceptions", 0x0C, Field("Exceptions", 0, 24, NAMED, "Exception mask")),
    Register("DebugLogEvents", 0x10, Field("DebugLogEvents", 0, 24, NAMED, "Debug event mask")),
    Register(
        "DebugExceptions", 0x14, Field("DebugExceptions", 0, 24, NAMED, "Debug exception mask")
    ),
    Register(
        "Flags",
        0x18,
        *(
            Field(name, 8 + index, 1, NAMED, "Scheduling flag")
            for index, name in enumerate(
                ("DisallowAbort", "TDSkip", "KPC", "SPL", "TSR", "SPC", "DPC", "TSE")
            )
        ),
        Field("NextPriority", 16, 6, NAMED, "Priority of the next task"),
        Field("TDE", 24, 1, PROGRAMS, "The header has its eleventh word, Dependency"),
        Field("SrcLoc", 28, 1, PROGRAMS, "A source lies in DRAM"),
        Field("DstLoc", 29, 1, PROGRAMS, "The result goes to DRAM"),
        Field("TQDis", 31, 1, NAMED, "Scheduling flag"),
    ),
    Register(
        "NextPointer",
        0x1C,
        Field("NextPointer", 0, 32, PROGRAMS, "Bytes from BAR[TBase] to the next descriptor"),
    ),
    Register(
        "Bars",
        0x20,
        *_selector("RBase0", "RBE0", 0, "source 1"),
        *_selector("RBase1", "RBE1", 6, "source 2"),
        *_selector("WBase", "WBE", 12, "the result"),
        *_selector("TBase", "TBE", 18, "the next descriptor"),
        Field("ENE", 24, 3, PROGRAMS, "ActiveNE + 1 in a neural task, 0 in a planar one"),
    ),
    Register(
        "KernelBars",
        0x24,
        *_selector("KBase0", "KBE0", 0, "the coefficients"),
        *(field for index in (1, 2, 3) for field in _spare_selector(index)),
    ),
    Register(
        "Dependency",
        0x28,
        Field("DTID", 0, 16, PROGRAMS, "TID of the task that writes this one's coefficients"),
    ),
)
