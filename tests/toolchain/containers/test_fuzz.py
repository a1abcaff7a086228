"""Whatever the bytes, a reader gives a usable program or an InputError, in bounded memory."""

import json
import random
import struct
import tracemalloc
import zlib
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anesim.hdl.errors import InputError
from anesim.toolchain.analysis.disasm import listing
from anesim.toolchain.analysis.review import Review
from anesim.toolchain.containers.anec import encode_anec
from anesim.toolchain.containers.hexdump import read_hexdump
from anesim.toolchain.containers.trailer import TRAILER_MAGIC
from anesim.toolchain.formats.descriptor import Descriptor
from anesim.toolchain.formats.host import HostPlan, HostStep, Port
from anesim.toolchain.formats.program import Program

EXTREMES = (0, 1, 4, 0xFFFF, 0x7FFFFFFF, 0xFFFFFFFF)
ODD_VALUES = (None, True, -1, 0, 1 << 62, 1 << 70, 0.5, "", "\0\ud800", [], [[]], [-1] * 4, {})


def exercise(load, *arguments, **options):
    """Whether the file was accepted."""
    try:
        program = load(*arguments, **options)
    except InputError as error:
        assert "\n" not in str(error)
        return False
    assert all(line.isprintable() for line in listing(program))
    Review(program).assumptions()
    return True


def corrupted(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data))
        if chance.random() < 0.1:
            del data[at : at + chance.randint(1, 64)]
        else:
            data[at] = chance.randrange(256)
    return data


def variations(value):
    """`value` with one member, at any depth, left out or replaced."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key in value:
            yield {k: v for k, v in value.items() if k != key}
            yield from (value | {key: other} for other in variations(value[key]))
    elif isinstance(value, list) and value:
        yield from ([other, *value[1:]] for other in variations(value[0]))


@pytest.fixture
def samples(article, make_hwx, make_ane, article_dump):
    tensors = {"inputs": article.inputs, "outputs": article.outputs}
    pair = Program.from_tasks(article.tasks() * 2, kernel=article.kernel, **tensors)
    return {
        ".hwx": make_hwx(pair, offset=0x1000),
        ".ane": make_ane(pair, offset=0x800),
        ".anec": encode_anec(pair),
        ".bin": pair.image,
        ".txt": article_dump.encode(),
    }


@pytest.mark.parametrize("suffix", [".hwx", ".ane", ".anec", ".bin", ".txt"])
def test_random_corruption(samples, load, suffix):
    chance = random.Random(suffix)
    accepted = {exercise(load, corrupted(samples[suffix], chance), suffix) for _ in range(100)}
    assert accepted == {False, True}


@pytest.mark.parametrize(("suffix", "header"), [(".hwx", 0x4A0), (".ane", 0x1D0), (".bin", 0x30)])
def test_a_header_that_claims_a_huge_size_costs_no_memory(samples, load, suffix, header):
    sample = samples[suffix]
    in_use = [at for at in range(0, len(sample), 4) if any(sample[max(at - 4, 0) : at + 4])]
    tracemalloc.start()
    try:
        for at in (at for at in in_use if at < header or (suffix == ".hwx" and at < 0x1000)):
            for word in (1 << 26, 0xFFFFFFFF):
                with suppress(InputError):
                    load(sample[:at] + struct.pack("<I", word) + sample[at + 4 :], suffix)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_any_value_anywhere_in_a_layout(article, load, tmp_path):
    tensor = {"name": "x", "dir": "in", "bar": 4, "shape": [1, 8, 4, 1], "dtype": "float16"}
    layout = {
        **dict.fromkeys(("td_offset", "scratch_bytes"), 0),
        "td_bytes": 628,
        "first_td_bytes": 628,
        "td_count": 1,
        "kernel_offset": 640,
        "kernel_bytes": 192,
        "kernel_file": "program.bin",
        "tensors": [tensor | {"strides": [2048, 256, 64, 2], "offset": 0}],
    }
    accepted = set()
    for variation in variations(layout):
        (path := tmp_path / "layout.json").write_text(json.dumps(variation))
        accepted.add(exercise(load, article.image, ".bin", layout=path))
    assert accepted == {False, True}


def test_any_value_anywhere_in_a_trailer(article, load):
    step = HostStep("gather", ("table", "ids"), "x", {"axis": 0})
    ports = (Port("ids", (8,), "int64"),), (Port("y", (3, 4)),)
    host = HostPlan(*ports, (step,), (), {"table": np.zeros((2, 4), np.float16)})
    data = encode_anec(replace(article, host=host, layers=("conv",)))
    start = data.index(TRAILER_MAGIC)
    accepted = set()
    for variation in variations(json.loads(data[start + 24 : -16])):
        text = json.dumps(variation).encode()
        body = text + data[-16:]
        head = struct.pack("<8sIIQ", TRAILER_MAGIC, 1, zlib.crc32(body), len(text))
        rest = data[8:start] + head + body
        accepted.add(exercise(load, struct.pack("<Q", len(rest) + 8 - 0x1000) + rest, ".anec"))
    assert accepted == {False, True}


@given(st.lists(st.integers(0, 0xFFFFFFFF) | st.sampled_from(EXTREMES), min_size=11, max_size=80))
def test_any_words_decode_and_encode_unchanged(words):
    data = struct.pack(f"<{len(words)}I", *words)
    assert Descriptor.decode(data).encode() == data
    program = Program(descriptors=data, first_size=len(data), task_count=1)
    assert sum(line.startswith("  ") for line in listing(program)) == len(words)


@given(st.lists(st.sampled_from([*"0af:*x#|, \n", "00000000", "ffffffff", "00 "])).map("".join))
def test_any_text_is_a_dump_or_is_refused(text):
    with suppress(InputError):
        assert 0 < len(read_hexdump(text.encode())) <= 4 << 20
