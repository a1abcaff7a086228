"""Tells the way of one followed sum in sentences, each with its cycle."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...hdl.registers import PACKET_LAYOUT, Format, NonlinearMode, field
from ...toolchain.analysis.disasm import format_value
from ...toolchain.formats.descriptor import Descriptor
from ..text import counted
from .follower import Addend, Followed, Write, as_float
from .lookup import knot_plot, lookup_sentences

__all__ = ["journey"]


class Event(NamedTuple):
    cycle: int
    text: str
    block: str  # of the diagram, in which it happens


_CORE = "core0"
_PLANAR_FIELDS = {"Common.Cfg.TaskType": "the kind of task"}
_NEURAL_FIELDS = {
    "Common.Cin.Cin": "the number of input channels",
    "NE.MACCfg.NonlinearMode": "the activation",
}


def journey(total: Followed, task: Descriptor, writes: Mapping[int, Write]) -> dict[str, Any]:
    group, channel, y, x = total.position
    place = f"{f'group {group}, ' * (group > 0)}channel {channel}, row {y}, column {x}"
    made = total.stages["result"]
    result = _result(made.bits, task)
    if total.addends:
        maker = "lane 0 of core 0"
        events = {
            "The descriptor and the packet parser": _parsing(writes, _NEURAL_FIELDS),
            "The lane and its accumulator": _summing(total),
            "Rounding and the table": _post_processing(total, task),
        }
    else:
        maker = "the planar engine"
        events = {
            "The descriptor and the packet parser": _parsing(writes, _PLANAR_FIELDS),
            "The planar engine": iter(
                [Event(made.cycle, f"The planar engine gives {result}, without lanes.", "planar")]
            ),
        }
    events["L2" if total.address is None else "DRAM"] = _storing(total, task)
    stages: list[dict[str, Any]] = [
        {"title": title, "events": list(each)} for title, each in events.items()
    ]
    if total.addends and not total.bypass:
        stages[1]["terms"] = list(map(_row, total.addends))
    if total.lookup:
        stages[2]["plot"] = knot_plot(total.lookup)
    return {
        "task": total.task,
        "about": f"This is task {total.task}'s result at {place}. It comes from {maker}.",
        "overflow": total.overflow and total.overflow.cycle,
        "stages": stages,
    }


def _parsing(writes: Mapping[int, Write], roles: Mapping[str, str]) -> Iterator[Event]:
    for path, role in roles.items():
        described = field(path)
        if (write := writes.get(described.address)) is None or write.packet is None:
            continue
        packet = PACKET_LAYOUT.from_bits(write.packet.bits)
        span = f"{counted(packet.last + 1, 'register')} from {4 * packet.word_address:#x} on"
        text = f"The word {write.packet.bits:#010x} opens a packet for {span}."
        yield Event(write.packet.cycle, text, "control")
        value = format_value(described, described.extract(write.value.bits))
        yield Event(
            write.value.cycle,
            f"The parser writes {write.value.bits:#010x} to register {described.address:#x}. "
            f"That sets {role}, {path}, to {value}.",
            "registers",
        )


def _summing(total: Followed) -> Iterator[Event]:
    first, last = total.addends[0], total.addends[-1]
    if total.bypass:
        seen = counted(len(total.addends), "operand")
        text = f"This task multiplies nothing. The lane takes {seen} and keeps one."
        yield Event(first.cycle, text, _CORE)
        return
    bits = total.fraction_bits
    kind = f"a 32-bit number with {bits} fraction bits" if bits else "a 32-bit integer"
    terms = counted(len(total.addends), "product")
    text = f"The lane starts to add {terms} in its accumulator, which is {kind}."
    yield Event(first.cycle, text, _CORE)
    if overflow := total.overflow:
        yield Event(
            overflow.cycle,
            f"Term {total.addends.index(overflow) + 1} would take the sum beyond "
            f"±{1 << 31 - bits:,}. The accumulator overflows, and keeps a flag that says so.",
            _CORE,
        )
    else:
        yield Event(last.cycle, f"The sum is complete: {_exact(last.total)}.", _CORE)


def _row(addend: Addend) -> list[Any]:
    product = "too large" if addend.product is None else _exact(addend.product)
    return [addend.cycle, f"{addend.x:g}", f"{addend.weight:g}", product, _exact(addend.total)]


def _post_processing(total: Followed, task: Descriptor) -> Iterator[Event]:
    yield Event(total.drained, "The accumulator is read out.", _CORE)
    rounded, looked_up, result = (total.stages[n] for n in ("rounded", "looked_up", "result"))
    flagged = "The flag makes the sum count as twice the limit. " * bool(total.overflow)
    text = f"{flagged}Scaled and rounded to FP16, it is {_fp16(rounded.bits)}."
    yield Event(rounded.cycle, text, _CORE)
    if total.lookup:
        found, how = lookup_sentences(total.lookup, as_float(rounded.bits))
        yield Event(total.lookup.cycle, found, "table")
        yield Event(looked_up.cycle, f"The table gives {how}: {_fp16(looked_up.bits)}.", "table")
    mode = task["NE.MACCfg.NonlinearMode"]
    how = {
        NonlinearMode.TABLE: "It",
        NonlinearMode.RELU: "The task asks for ReLU, which needs no table. The result",
    }.get(NonlinearMode(mode), "The task has no activation, so the number passes the table by. It")
    yield Event(result.cycle, f"{how} leaves the core as {_result(result.bits, task)}.", _CORE)


def _storing(total: Followed, task: Descriptor) -> Iterator[Event]:
    made = total.stages["result"].cycle
    if stored := total.stages.get("stored"):
        what = _result(stored.bits, task)
        text = f"TileDMADst's write puts {what} at address {total.address:#x}."
        yield Event(stored.cycle, text, "dram")
    elif total.address is None:
        yield Event(made, "This result stays in L2, for a later task to read.", "l2")
    else:
        yield Event(made, "It sets out for DRAM, and is followed no further.", "result")


def _result(bits: int, task: Descriptor) -> str:
    kind = task["Common.ChCfg.OutFmt"]
    if kind == Format.FP16:
        return _fp16(bits)
    byte = np.uint8(bits & 0xFF)
    return f"{byte.view(np.int8) if kind == Format.INT8 else byte} ({byte:#04x})"


def _fp16(bits: int) -> str:
    return f"{as_float(bits):g} ({bits:#06x})".replace("inf", "infinity")


def _exact(value: float) -> str:
    """Five decimals tell any two values of an accumulator apart."""
    return f"{value:.5f}".rstrip("0").rstrip(".")
