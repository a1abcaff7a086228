from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.toolchain.formats.descriptor import Descriptor
from anesim.toolchain.formats.host import HostStep
from anesim.toolchain.formats.program import Program, Tensor


def three_tasks():
    return Program.from_tasks([Descriptor({"Common.Cin.Cin": n}) for n in (1, 2, 3)])


def test_tasks_are_numbered_aligned_and_linked():
    program = three_tasks()
    assert [offset for offset, _ in program.walk()] == [0, 0x300, 0x600]
    names = ("Id.TID", "Id.LNID", "Id.EON", "Size.NextSize", "Bars.TBE")
    assert [[task[f"Header.{name}"] for name in names] for task in program.tasks()] == [
        [0, 0, 0, 156, 1],
        [1, 1, 0, 156, 1],
        [2, 1, 1, 0, 0],
    ]


def test_linking_apples_tasks_again_gives_apples_bytes(corpus):
    for name in corpus.programs:
        program = corpus.program(name)
        assert Program.from_tasks(program.tasks()).descriptors == program.descriptors, name


def test_without_links_descriptors_follow_directly():
    stream = b"".join(Descriptor({"Common.Cin.Cin": n}).encode() for n in (4, 5))
    program = Program(descriptors=stream, first_size=628, task_count=2)
    assert [task["Common.Cin.Cin"] for task in program.tasks()] == [4, 5]


def test_a_patch_changes_one_word():
    before = three_tasks()
    after = before.patched(1, "Common.Cin.Cin", 9)
    words = [np.frombuffer(program.descriptors, "<u4") for program in (before, after)]
    assert np.flatnonzero(words[0] != words[1]).tolist() == [(0x300 + 0x134) // 4]


@pytest.mark.parametrize("index", range(3))
def test_a_patch_that_lengthens_a_task_keeps_the_chain_whole(index):
    tasks = three_tasks().patched(index, 0x40, 7).tasks()
    assert [task["Common.Cin.Cin"] for task in tasks] == [1, 2, 3]
    assert [task[0x40] for task in tasks] == [7 * (i == index) for i in range(3)]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("Header.NextPointer", 0, "loops"),
        ("Header.NextPointer", 1 << 20, "task 2 ends at byte"),
        ("Header.Bars.TBase", 4, "links to BAR 4"),
    ],
)
def test_a_broken_chain_is_named(key, value, message):
    with pytest.raises(InputError, match=message):
        replace(three_tasks().patched(1, key, value), task_count=0xFFFF).tasks()


@pytest.mark.parametrize(("dtype", "row"), [("float16", 128), ("int8", 64), ("uint8", 64)])
def test_a_planar_tensor_starts_each_row_on_a_line(dtype, row):
    tensor = Tensor.planar("x", 4, (1, 2, 3, 33), dtype)
    values = (np.arange(198) % 100 + 1).astype(dtype).reshape(tensor.shape)
    buffer = tensor.pack(values)
    assert buffer[4 * row :].view(dtype)[:34].tolist() == [*values[0, 1, 1], 0]
    assert np.array_equal(tensor.unpack(buffer), values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bar": 1}, "BAR 1"),
        ({"shape": (1, 0, 1, 1)}, "four positive sizes"),
        ({"shape": (1, 1 << 40, 1, 1)}, "limit of 2048 MiB"),
        ({"strides": (0, 64, 64, 2)}, "overlaps itself"),
        ({"dtype": "float32"}, "float32"),
    ],
)
def test_an_impossible_tensor_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        replace(Tensor.planar("x", 4, (1, 2, 3, 4)), **changes)


def test_a_gather_outside_its_table_is_refused():
    arrays = {"table": np.eye(3), "ids": np.array([2, -3])}
    step = HostStep("gather", ("table", "ids"), "rows")
    step.apply(arrays)
    assert arrays["rows"].tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(InputError, match="index 3 is outside a table of 3 rows"):
        step.apply(arrays | {"ids": np.array([3])})
