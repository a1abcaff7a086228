"""Rewrites the tables of registers.md from the register description: `python docs/registers.py`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from anesim.hdl.register_map import MAPPED_BLOCKS
from anesim.hdl.registers import BLOCKS, HEADER, Block, Evidence, Field, Register

PAGE = Path(__file__).with_suffix(".md")
MARKER = "<!-- docs/registers.py writes everything below. -->\n"
LONGEST_LIST = 8  # longer runs are numbered copies, such as one counter for each core

T = TypeVar("T")
Row = tuple[str, str, str]  # fields, evidence, meaning


def meaning(field: Field) -> str:
    if field.values is not None:
        values = (f"{value.value} `{value.name}`" for value in field.values)
        return f"{field.meaning}: {', '.join(values)}"
    if field.allowed is not None and len(field.allowed) > 1:
        return f"{field.meaning}: {', '.join(map(str, field.allowed))}"
    text = field.meaning.removesuffix(", low word first")  # the page says so once
    return text + (f" (fp{field.width})" if field.floating else "")


def joint_meaning(fields: Iterable[Field]) -> str | None:
    """One text for meanings that differ in one later word at most: "Bytes per row/slice"."""
    texts = [meaning(field).split() for field in fields]
    if len({(len(text), text[0]) for text in texts}) > 1:
        return None
    places = list(zip(*texts, strict=True))
    differing = [len(set(words)) for words in places if len(set(words)) > 1]
    if differing not in ([], [len(texts)]):
        return None
    return " ".join(words[0] if len(set(words)) == 1 else alternatives(words) for words in places)


def alternatives(words: tuple[str, ...]) -> str:
    return "/".join(elided([*(word.rstrip(",;:") for word in words[:-1]), words[-1]]))


def elided(items: list[str]) -> list[str]:
    return items if len(items) <= LONGEST_LIST else [items[0], "…", items[-1]]


def grouped(items: Iterable[T], belongs: Callable[[list[T], T], bool]) -> list[list[T]]:
    """Each item joins the first group that it belongs with, or else starts one."""
    groups: list[list[T]] = []
    for item in items:
        if group := next((group for group in groups if belongs(group, item)), None):
            group.append(item)
        else:
            groups.append([item])
    return groups


def shares_row(fields: list[Field], field: Field) -> bool:
    return field.evidence is fields[0].evidence and joint_meaning([*fields, field]) is not None


def continues_run(run: list[Register], register: Register) -> bool:
    """Whether `register` follows `run` directly, and has the same single field."""
    last = run[-1]
    fields = [field for each in (*run, register) for field in each.fields]
    return (
        (register.offset, register.count) == (last.offset + 4 * last.words, last.count)
        and len(last.fields) == len(register.fields) == 1
        and len({(field.name, field.mask) for field in fields}) == 1
        and shares_row(fields[:-1], fields[-1])
    )


def label(field: Field) -> str:
    if (field.name, field.width) == ("Value", 32):
        return ""
    bits = f"{field.lsb + field.width - 1}:{field.lsb}" if field.width > 1 else field.lsb
    return f"`{field.name}[{bits}]`"


def rows(run: list[Register], path: str, seen: dict[Row, str]) -> Iterator[Row]:
    """The rows of a run of registers. `seen` names the register in which each row first stood."""
    if not run[0].fields:
        yield "", Evidence.UNKNOWN.name.lower(), ""
    fields = sorted((field for each in run for field in each.fields), key=lambda field: field.lsb)
    lines: list[Row] = []
    for group in grouped(fields, shares_row):
        labels = ", ".join(dict.fromkeys(map(label, group)))
        lines.append((labels, group[0].evidence.name.lower(), joint_meaning(group) or ""))
        seen.setdefault(lines[-1], path)

    def repeats_with(group: list[Row], row: Row) -> bool:
        return seen[row] == seen[group[0]] != path and row[1] == group[0][1]

    for first, *more in grouped(lines, repeats_with):
        labels = ", ".join(row[0] for row in (first, *more))
        yield labels, first[1], f"As in `{seen[first]}`" if more else first[2]


def table(block: Block, seen: dict[Row, str]) -> Iterator[str]:
    yield from (f"### {block.name}", "", f"{block.meaning}.", "")
    yield from ("| Register | Fields | Evidence | Meaning |", "|---|---|---|---|")
    registers = sorted(block.registers, key=lambda register: register.offset)
    for run in grouped(registers, continues_run):
        address = run[0].offset + (0 if block is HEADER else block.address)
        count = f"[0..{run[0].count - 1}]" if run[0].count else ""
        names = elided([f"`{register.name}{count}`" for register in run])
        start = f"`{address:#07x}` " + ", ".join(names)
        for row in rows(run, f"{block.name}.{run[0].name}", seen):
            yield "|" + "".join(f" {cell} |" if cell else " |" for cell in (start, *row))
            start = ""
    yield ""


def page() -> str:
    seen: dict[Row, str] = {}
    lines = ["", "## Evidence", "", "| Level | Meaning |", "|---|---|"]
    lines += [f"| {level.name.lower()} | {level.value} |" for level in Evidence]
    lines += ["", "## Task registers", ""]
    lines += [line for block in (HEADER, *BLOCKS) for line in table(block, seen)]
    lines += ["## Host registers", ""]
    lines += [line for block in MAPPED_BLOCKS for line in table(block, seen)]
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
