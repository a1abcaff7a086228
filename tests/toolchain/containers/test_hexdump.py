import re

import pytest

from anesim.hdl.errors import InputError
from anesim.toolchain.containers.hexdump import read_hexdump

SAVED = {
    "as printed": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text.split("\n", 2)[2],
    "upper case": str.upper,
    "blank lines": lambda text: text.replace("\n", "\n\n \n"),
    "title": lambda text: "Face: a decade of 1x1 convolutions\n20260101 notes\n" + text,
    "indented and fenced": lambda text: "```\n" + text.replace("\n", "\n\t") + "```\n",
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "no offsets": lambda text: re.sub(r"(?m)^\w+: ", "", text),
    "offsets without colons": lambda text: re.sub(r"(?m)^(\w{8}): ", r"\1  ", text),
    "od": lambda text: re.sub(r"(?m)^00(\w{6}): ", r"\1 ", text),
    "C array": lambda text: re.sub(r" (\w{8})", r" 0x\1,", re.sub(r"(?m)^\w+:", "", text)),
    "device addresses": lambda text: re.sub(r"(?m)^0000", "0x1fa0", text),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_the_articles_dump_reads_however_it_was_saved(article, article_dump, load, save):
    assert load(save(article_dump).encode(), ".txt").descriptors == article.descriptors


def test_comments_may_be_in_another_encoding(article, article_dump):
    assert read_hexdump(article_dump.encode("gbk")) == article.descriptors


def test_xxd():
    text = (
        "00000000: 0001 0203 2361 6263 6465 6630 3132 3334  ....#abcdef01234\n"
        "00000010: 6162 63                                  abc\n"
    )
    assert read_hexdump(text.encode()) == b"\0\1\2\3#abcdef01234abc"


def test_xxd_e():
    text = (
        "00000000: 03020100 63626123 30666564 34333231  ....#abcdef01234\n"
        "00000010: 64616564 66656562 20202023 20202020  deadbeef#\n"
        "00000020: 00000007 00000000 41414141 00000000  ........zzzz....\n"
        "00000030: 34333231   636261                    1234abc\n"
    )
    rows = b"\0\1\2\3#abcdef01234", b"deadbeef#       ", b"\7\0\0\0\0\0\0\0AAAA\0\0\0\0"
    assert read_hexdump(text.encode()) == b"".join(rows) + b"1234abc"


def test_words_behind_a_wider_gap_are_no_text():
    assert read_hexdump(b"00000000: 00000001 00000002  00000003") == b"\1\0\0\0\2\0\0\0\3\0\0\0"


def test_hexdump_c_with_repeated_rows():
    text = (
        "00000000  61 62 00 00 00 00 00 00  00 00 00 00 00 00 00 01  |ab..............|\n"
        "*\n"
        "00000030  ff                                                |.|\n"
        "00000031\n"
    )
    assert read_hexdump(text.encode()) == (b"ab" + bytes(13) + b"\1") * 3 + b"\xff"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("00000000: 00000001\n00000008: 00000002", "line 2: expected offset 0x4, not 0x8"),
        ("00000000: 0000001", "line 1: '0000001' is not a word"),
        ("00000000: 00000001 0000", "line 1: the row mixes"),
        ("00000000: 00000001\n...", "line 2: '...' is neither"),
        ("00000000: 00000001\n*\nffffffff: 00000001", "line 3: expected offset"),
        ("00000000: 00000001\n*", "ends with '\\*'"),
        ("Dear reader,", "no rows"),
    ],
)
def test_a_damaged_dump_is_refused_by_line(text, message):
    with pytest.raises(InputError, match=message):
        read_hexdump(text.encode())
