"""`Assert` and `Assume`. As in Amaranth's simulator, `Cover` does nothing."""

from typing import Any

from .bits import resized
from .logic import Logic
from .netlist import place
from .nodes import Node, literals
from .storage import WORD, chunks
from .unit import Check, Phase

__all__ = ["checks"]

_KINDS = {"assert": "Assertion", "assume": "Assumption"}


def checks(logic: Logic, cell: Any) -> list[Check]:
    """The check for a property. Its message shows values in decimal or in hexadecimal."""
    if cell.kind not in _KINDS:
        return []
    message = f"{_KINDS[cell.kind]} violated"
    values: list[Node] = []
    signs: list[int] = []
    for chunk in (": ", *cell.format.chunks) if cell.format else (place(cell),):
        if isinstance(chunk, str):
            message += chunk.replace("%", "%%")
            continue
        width, count = len(chunk.value), max(len(chunks(len(chunk.value))), 1)
        bits = resized(logic.bits(chunk.value), count * WORD)
        values += reversed(logic.operators.words(bits))
        signs += [chunk.signed << (width - 1) % WORD] + [0] * (count - 1)
        if count > 1 or chunk.format_desc.lower().endswith("x"):
            message += "0x%llx" + "%016llx" * (count - 1)
        else:
            message += "%lld" if chunk.signed else "%llu"
    check = Check(
        phase=Phase.EDGE,
        group=logic.definition.module_of(cell),
        guard=literals(logic.word([cell.en])) + literals(logic.word([cell.test]), False),
        message=message,
        values=tuple(values),
        signs=tuple(signs),
    )
    return [check]
