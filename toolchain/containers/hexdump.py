"""A pasted hexdump: 32-bit words as in the article, or the output of `xxd` or `hexdump -C`."""

import re
from itertools import islice

from ...hdl.errors import InputError

__all__ = ["MAX_HEXDUMP_BYTES", "read_hexdump"]

MAX_HEXDUMP_BYTES = 4 << 20  # of the text, and of the bytes that it stands for

_COMMENT = re.compile(r"#|//|\||```")  # `|` opens the character column of `hexdump -C`
_OFFSET = re.compile(r"(?:0x)?([0-9a-f]{1,16})(?::|(?<=[0-9a-f]{8})(?=\s+[0-9a-f]{2}\b))")
_GROUP = re.compile(r"(?:0x)?([0-9a-f]{8}|[0-9a-f]{4}|[0-9a-f]{2})")
# Tells the first row, even a mistyped one, from a title: two groups of digits, or one word alone.
_FIRST_ROW = re.compile(
    r"(0x)?(([0-9a-f]{1,16}:|[0-9a-f]{8},?)\s*(0x)?[0-9a-f]{2,}\b|[0-9a-f]{8},?$)"
)
_COLUMN = r"(?:0x)?([0-9a-f]{3,16})"
_WORD_ROW = re.compile(rf"{_COLUMN}((?:\s+(?:0x)?[0-9a-f]{{8}}\b)+)")
_XXD_ROW = re.compile(r"(?: [0-9a-f]{4}){1,16}(?: [0-9a-f]{2})?(?=  )")
# `xxd -e` prints words, the last of which may be short and set to the right, and then the text.
_XXD_WORDS = re.compile(
    r"(?i)\s*([0-9a-f]{8,16}:)((?: [0-9a-f]{8}){0,64}(?: (?:  ){1,3}(?:[0-9a-f]{2}){1,3})?)  (.*)"
)
_PRINTABLE = bytes(code if 32 <= code < 127 else ord(".") for code in range(256))


def read_hexdump(data: bytes) -> bytes:
    """The bytes that the text shows. Lines ahead of the first row, such as a title, are skipped."""
    if len(data) > MAX_HEXDUMP_BYTES:
        raise InputError(f"a hexdump may have at most {MAX_HEXDUMP_BYTES >> 20} MiB")
    image, row = bytearray(), b""
    origin: int | None = None  # the offset of the first row, if rows have offsets
    repeat = False
    lines = map(_without_text_column, data.decode("utf-8-sig", errors="replace").splitlines())
    rows = _with_colons([_COMMENT.split(line, maxsplit=1)[0].strip().lower() for line in lines])
    for number, line in enumerate(rows, 1):
        if not line or (not image and not _FIRST_ROW.match(line)):
            continue
        if line == "*":
            repeat = True
            continue
        try:
            offset, line = _split_offset(line, has_offsets=origin is not None)
            if offset is not None:
                origin = offset if not image else origin or 0
                missing = offset - origin - len(image)
                if repeat and row and 0 < missing <= MAX_HEXDUMP_BYTES - len(image):
                    image += row * (missing // len(row))
                if offset != origin + len(image):
                    raise InputError(f"expected offset {origin + len(image):#x}, not {offset:#x}")
            elif repeat:
                raise InputError("a row without an offset cannot follow '*'")
            row, repeat = _row(line), False
        except InputError as error:
            raise InputError(f"line {number}: {error}") from None
        image += row
    if repeat:
        raise InputError("truncated: the dump ends with '*', and no offset says how far")
    if not image:
        raise InputError("not a program: this is text, with no rows like '0010: 00fff86a 00000000'")
    return bytes(image)


def _without_text_column(line: str) -> str:
    """A row of `xxd -e` as plain bytes. Its text can look like words, so it must match them."""
    if not (match := _XXD_WORDS.fullmatch(line)):
        return line
    row = b"".join(bytes.fromhex(word)[::-1] for word in match[2].split())
    text = match[3].strip()
    edited = len(text) == len(row) and "." in text  # a word was changed, and the text was not
    if edited or text == row.translate(_PRINTABLE).decode().strip():
        return f"{match[1]} {row.hex(' ')}"
    return line


def _with_colons(lines: list[str]) -> list[str]:
    """Marks the first column as offsets if it rises by a row's length, as in the output of `od`."""
    rows = list(islice(filter(None, map(_WORD_ROW.match, lines)), 2))
    if len(rows) < 2 or int(rows[1][1], 16) - int(rows[0][1], 16) != 4 * len(rows[0][2].split()):
        return lines
    return [re.sub(rf"^{_COLUMN}(?!\S)", r"\1:", line) for line in lines]


def _split_offset(line: str, *, has_offsets: bool) -> tuple[int | None, str]:
    if match := _OFFSET.match(line):
        return int(match[1], 16), line[match.end() :]
    if has_offsets:
        if not re.fullmatch(r"[0-9a-f]{8}", line):  # `hexdump -C` ends with the bare length
            raise InputError(f"{line[:24]!r} is neither a row with an offset nor a comment")
        return int(line, 16), ""
    return None, line


def _row(text: str) -> bytes:
    """A group of eight digits is a little-endian word; shorter ones are bytes in file order."""
    if match := _XXD_ROW.match(text):
        text = match[0]
    groups = []
    for word in text.replace(",", " ").split():
        if not (match := _GROUP.fullmatch(word)):
            raise InputError(f"{word[:24]!r} is not a word of eight hexadecimal digits")
        groups.append(bytes.fromhex(match[1]))
    if len({len(group) == 4 for group in groups}) > 1:
        raise InputError("the row mixes words of eight digits with shorter ones")
    return b"".join(group[::-1] if len(group) == 4 else group for group in groups)
