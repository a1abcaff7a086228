"""Containers built byte by byte from their documented layout, with none of our writers."""

import struct

import numpy as np
import pytest

from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.containers import load_program

BASE = 0x30000000


@pytest.fixture(scope="session")
def article():
    return article_program(np.arange(24).reshape(3, 8))


@pytest.fixture
def load(tmp_path):
    def load(data, suffix, **options):
        path = tmp_path / f"program{suffix}"
        path.write_bytes(data)
        return load_program(path, **options)

    return load


def command(kind, size, *fields):
    record = bytearray(size)
    for offset, layout, *values in [(0, "II", kind, size), *fields]:
        struct.pack_into("<" + layout, record, offset, *values)
    return bytes(record)


def segment(name, address, size, file_offset=0):
    return command(
        0x19,
        152,
        (8, "16s4Q", name, address, size, file_offset, size if file_offset else 0),
        (64, "I", 1),
        (72 + 32, "QQI", address, size, file_offset),
    )


def name_record(kind, name, address):
    if kind == 0x06:
        return command(kind, 48, (8, "III16s", 0x14, 0, address, name))
    return command(kind, 48, (8, "IIQ16s", 0x18, 0, address, name))


def tensor_record(tensor, direction):
    return command(
        4,
        0xA0,
        (8, "I", 3),
        (0x14, "I", direction),
        (0x20, "6I", 0x88, 5, *tensor.shape),
        (0x50, "5Q", *tensor.strides, tensor.strides[0]),
        (0x7C, "I", 0x88),
        (0x88, "16s", tensor.name.encode()),
    )


@pytest.fixture(scope="session")
def make_hwx():
    def make(program, *, name_kind=0x06, generation=4, offset=0x4000):
        bars = [BASE, BASE + program.kernel_offset] + [0] * 30
        commands = [
            segment(b"__TEXT", bars[0], len(program.descriptors), offset),
            segment(b"__TEXT", bars[1], len(program.kernel), offset + program.kernel_offset),
        ]
        image = program.image
        for bar, data in program.constants.items():
            bars[bar] = BASE + (40 - bar) * 0x4000
            commands.append(segment(b"__KERN_0", bars[bar], len(data), offset + len(image)))
            image += data
        for direction, tensors in enumerate((program.inputs, program.outputs), 1):
            for tensor in tensors:
                address = bars[tensor.bar] = BASE + (40 - tensor.bar) * 0x4000
                commands += [
                    segment(b"__FVMLIB", address, tensor.strides[0]),
                    name_record(name_kind, tensor.name.encode(), address),
                    tensor_record(tensor, direction),
                ]
        start = (0x810, "QII", BASE, program.first_size // 4 - 1, program.task_count)
        commands.append(command(4, 2152, (8, "I", 1), (0x10, "32Q", *bars), start))
        body = b"".join(commands)
        header = struct.pack("<8I", 0xBEEFFACE, 0x80, generation, 2, len(commands), len(body), 0, 0)
        return (header + body).ljust(offset, b"\0") + image

    return make


@pytest.fixture(scope="session")
def make_ane():
    def make(program, *, offset=0x1000, by_position=True):
        header = bytearray(offset)
        sizes = len(program.image), program.first_size, program.task_count, len(program.descriptors)
        counts = len(program.kernel), len(program.inputs), len(program.outputs)
        struct.pack_into("<QIIQQII", header, 0, *sizes, *counts)
        for position, tensor in enumerate((*program.outputs, *program.inputs), 4):
            bar = position if by_position else tensor.bar
            struct.pack_into("<I", header, 0x28 + 4 * bar, -(-tensor.end // 0x4000))
            struct.pack_into("<6Q", header, 0xA8 + 48 * bar, *tensor.shape, *tensor.strides[1:3])
        return bytes(header) + program.image

    return make


@pytest.fixture(scope="session")
def article_dump(article):
    """The article's way of printing: offsets, words, and comments that hold more numbers."""
    words = [f"{word:08x}" for word in article.tasks()[0].words]
    rows = (
        f"{4 * i:08x}: {' '.join(words[i : i + 4])}   # 头部: LogEvents=0x42a deadbeef\n"
        for i in range(0, len(words), 4)
    )
    return "# M1 h13, 1x1: X[1,8,4,1] -> Y[1,3,4,1]\n\n" + "".join(rows)
