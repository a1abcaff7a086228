import json
from dataclasses import replace

import pytest

from anesim.hdl.errors import InputError
from anesim.toolchain.containers import load_program

X = {"name": "x", "dir": "in", "bar": 4, "shape": [1, 8, 4, 1]}
Y = {"name": "y", "dir": "out", "bar": 5, "shape": [1, 3, 4, 1]}


@pytest.fixture
def layout(tmp_path):
    def write(**members):
        path = tmp_path / "layout.json"
        path.write_text(json.dumps({"tensors": [X, Y], **members}), encoding="utf-8-sig")
        return path

    return write


def test_apples_images_are_measured_without_a_layout_and_bound_with_one(corpus, layout):
    for name, entry in corpus.programs.items():
        if name.endswith(".bin"):
            wanted = corpus.program(name)
            unbound = replace(wanted, inputs=(), outputs=(), scratch_bytes=0)
            assert load_program(corpus.path(name)) == unbound, name
            assert load_program(corpus.path(name), layout=layout(**entry)) == wanted, name


def test_tensors_are_all_that_a_layout_needs(article, load, layout):
    assert load(article.image, ".bin", layout=layout()) == article


def test_a_layout_can_bring_the_kernel(article, load, layout, tmp_path):
    (tmp_path / "weights").write_bytes(article.kernel)
    assert load(article.descriptors, ".bin", layout=layout(kernel_file="weights")) == article


def test_a_layout_rebinds_a_container(article, make_ane, load, layout):
    program = load(make_ane(article), ".ane", layout=layout())
    assert (program.inputs, program.outputs) == (article.inputs, article.outputs)


def test_a_stream_of_unlinked_descriptors_is_counted(article, load):
    assert load(article.descriptors * 3, ".bin").task_count == 3


def test_a_packet_for_an_unknown_register_belongs_to_its_descriptor(article, load):
    assert load(article.patched(0, 0x40, 5).descriptors, ".bin").first_size == 636


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"scratch_byte": 1}, "did you mean 'scratch_bytes'"),
        ({"td_count": "1"}, "must be a whole number"),
        ({"td_count": 2}, "task 1 ends at byte"),
        ({"td_count": 0}, "from 1 to 65535 tasks"),
        ({"kernel_bytes": 4096}, "truncated"),
        ({"scratch_bytes": 1 << 40}, "limit"),
        ({"kernel_file": "absent"}, "absent: No such file"),
        ({"tensors": [X | {"dir": "input"}]}, "'in' or 'out'"),
        ({"tensors": [X | {"stride": []}]}, "did you mean 'strides'"),
        ({"tensors": [X | {"shape": [8, 4]}]}, "four positive sizes"),
        ({"tensors": [X, X]}, "2 tensors are named 'x'"),
        ({"tensors": [X, X | {"name": "z"}]}, "'x' and 'z' overlap"),
    ],
)
def test_a_bad_layout_is_refused(article, load, layout, members, message):
    with pytest.raises(InputError, match=message):
        load(article.image, ".bin", layout=layout(**members))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bytes(700), "not a program"),
        (b"\x7fELF\2\1\1" + bytes(range(256)), "not a program"),
        (b"PK\3\4\0", "a PyTorch checkpoint"),
    ],
    ids=["zeros", "ELF", "zip"],
)
def test_a_foreign_file_is_refused(load, data, message):
    with pytest.raises(InputError, match=message):
        load(data, ".bin")


def test_a_truncated_descriptor_is_refused(article, load):
    with pytest.raises(InputError, match="truncated"):
        load(article.descriptors[:600], ".bin")
