"""Rewrites the tables of registers.md from the register description: `python docs/registers.py`."""

from collections.abc import Iterator
from pathlib import Path

from anesim.hdl.registers import BLOCKS, HEADER, Block, Evidence, Field
from anesim.hdl.registers.host import HOST_BLOCKS

PAGE = Path(__file__).with_suffix(".md")
MARKER = "<!-- docs/registers.py writes everything below. -->\n"


def meaning(field: Field) -> str:
    if field.values is not None:
        values = (f"{value.value} `{value.name}`" for value in field.values)
        return f"{field.meaning}: {', '.join(values)}"
    if field.allowed is not None and len(field.allowed) > 1:
        return f"{field.meaning}: {', '.join(map(str, field.allowed))}"
    return field.meaning + (f" (fp{field.width})" if field.floating else "")


def table(block: Block) -> Iterator[str]:
    yield from (f"### {block.name}", "", f"{block.meaning}.", "")
    place = "Offset" if block is HEADER else "Address"
    yield f"| {place} | Register | Bits | Field | Evidence | Meaning |"
    yield "|---|---|---|---|---|---|"
    for register in sorted(block.registers, key=lambda register: register.offset):
        address = register.offset + (0 if block is HEADER else block.address)
        name = register.name + (f"[0..{register.count - 1}]" if register.count else "")
        start = f"| `{address:#07x}` | `{name}` |"
        if not register.fields:
            yield f"{start} | | {Evidence.UNKNOWN.name.lower()} | |"
        for field in sorted(register.fields, key=lambda field: field.lsb):
            bits = f"{field.lsb}-{field.lsb + field.width - 1}" if field.width > 1 else field.lsb
            evidence = field.evidence.name.lower()
            yield f"{start} {bits} | `{field.name}` | {evidence} | {meaning(field)} |"
            start = "| | |"
    yield ""


def page() -> str:
    lines = ["", "## Evidence", "", "| Level | Meaning |", "|---|---|"]
    lines += [f"| {level.name.lower()} | {level.value} |" for level in Evidence]
    lines += ["", "## Task registers", ""]
    lines += [line for block in (HEADER, *BLOCKS) for line in table(block)]
    lines += ["## Host registers", ""]
    lines += [line for block in HOST_BLOCKS for line in table(block)]
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
