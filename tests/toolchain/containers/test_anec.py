import struct
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.toolchain.containers.anec import encode_anec
from anesim.toolchain.containers.trailer import TRAILER_MAGIC
from anesim.toolchain.formats.host import Cursor, HostPlan, HostStep, Port, State
from anesim.toolchain.formats.tensor import Tensor


@pytest.fixture
def compiled(article):
    host = HostPlan(
        inputs=(Port("ids", (8,), "int64"),),
        outputs=(Port("a/b:0 ü", (4, 3)),),
        before=(HostStep("gather", ("table", "ids"), "x", {"axis": 0}),),
        after=(HostStep("transpose", ("y",), "a/b:0 ü", {"axes": [0, 2, 1, 3]}),),
        constants={"table": np.arange(40, dtype=">f2").reshape(10, 4)},
        states=(State("cache", (2, 3, 4), 9, 64, (192, 64, 2)),),
        cursors=(Cursor(10, 9, "ids", 64, 2),),
    )
    return replace(
        article,
        inputs=(*article.inputs, Tensor.planar("z", 4, (1, 1, 2, 3), "int8", 0x1000)),
        scratch_bytes=0x8000,
        host=host,
        layers=("conv",),
        metadata={"note": [1, "two"]},
    )


@pytest.mark.parametrize("offset", [0x800, 0x1000])
def test_the_image_is_found_at_either_offset(article, make_ane, load, offset):
    program = load(make_ane(article, offset=offset), ".ane")
    assert (program.descriptors, program.kernel) == (article.descriptors, article.kernel)
    assert program.outputs == (replace(article.outputs[0], name="output0"),)
    assert program.inputs == (replace(article.inputs[0], name="input0"),)


def with_ports(program, first, second, output):
    """The article's task, on an input of BAR `first`, beside one that no task reads."""
    program = program.patched(0, "Header.Bars.RBase0", first).patched(
        0, "Header.Bars.WBase", output
    )
    inputs = replace(program.inputs[0], bar=first), Tensor.planar("idle", second, (1, 900, 1, 1))
    inputs = sorted(inputs, key=lambda tensor: tensor.bar)
    return replace(
        program,
        inputs=tuple(replace(tensor, name=f"input{i}") for i, tensor in enumerate(inputs)),
        outputs=(replace(program.outputs[0], name="output0", bar=output),),
    )


@pytest.mark.parametrize("by_position", [True, False])
@pytest.mark.parametrize("bars", list(permutations([4, 5, 6])), ids=str)
def test_the_descriptors_decide_the_role_of_each_bar(article, make_ane, load, bars, by_position):
    program = with_ports(article, *bars)
    again = load(make_ane(program, by_position=by_position), ".ane")
    assert (again.inputs, again.outputs) == (program.inputs, program.outputs)
    assert again.buffer_sizes() == program.buffer_sizes()


def test_the_descriptors_decide_the_type_of_a_tensor(article, make_ane, load):
    program = load(make_ane(article.patched(0, "Common.ChCfg.InFmt", "uint8")), ".ane")
    assert (program.inputs[0].dtype, program.inputs[0].strides[3]) == ("uint8", 1)


def test_every_truncation_is_refused(article, make_ane, load):
    data = make_ane(replace(article, kernel=bytes(0x1000)))
    for lost in [*range(1, len(data), 89), 0x800]:
        with pytest.raises(InputError, match="truncated"):
            load(data[:-lost], ".ane")


def test_all_that_a_program_holds_survives_the_file(compiled, load):
    again = load(encode_anec(compiled), ".anec")
    assert again.image == compiled.image
    assert replace(again, descriptors=compiled.descriptors, buffer_bytes={}) == compiled
    assert np.array_equal(again.host.constants["table"], compiled.host.constants["table"])


def test_a_reader_that_knows_no_trailer_finds_the_standard_layout(article):
    x, y = replace(article.inputs[0], bar=5), replace(article.outputs[0], bar=4)
    data = encode_anec(replace(article, inputs=(x,), outputs=(y,)))
    size, first, count, task_bytes, kernel_bytes, *tensors = struct.unpack_from("<QIIQQII", data)
    assert (len(data) - size, first, count, tensors) == (0x1000, 628, 1, [1, 1])
    assert data[0x1000:][:first] == article.descriptors
    assert data[0x1000 + task_bytes + -task_bytes % 16 :][:kernel_bytes] == article.kernel
    assert struct.unpack_from("<6I", data, 0x28) == (1, 0, 0, 0, 1, 1)
    assert struct.unpack_from("<12Q", data, 0xA8 + 4 * 48) == (*y.shape, 256, 64, *x.shape, 256, 64)


@pytest.mark.parametrize(("offset", "message"), [(8, "version 4"), (40, "checksum")])
def test_a_later_or_damaged_trailer_is_refused(compiled, load, offset, message):
    data = bytearray(encode_anec(compiled))
    data[data.index(TRAILER_MAGIC) + offset] += 1
    with pytest.raises(InputError, match=message):
        load(data, ".anec")
