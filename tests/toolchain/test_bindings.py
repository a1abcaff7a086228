from dataclasses import replace

import numpy as np
import pytest

from anesim.toolchain.analysis.bindings import misfits
from anesim.toolchain.analysis.review import Review
from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.formats.tensor import Tensor

ARTICLE = article_program(np.ones((3, 8)))


@pytest.mark.parametrize(
    ("side", "tensor", "message"),
    [
        ("outputs", (4, (1, 3, 4, 1)), "is on BAR 4, which no task writes; they write BAR 5"),
        ("outputs", (5, (1, 6, 4, 1)), "spans 1474 bytes, but the tasks write only 706"),
        ("inputs", (4, (1, 8, 1, 4)), "spans 456 bytes, but the tasks read 1986"),
        ("inputs", (4, (1, 8, 4, 1), "int8"), "is int8, but the tasks read another type"),
        ("inputs", (6, (1, 8, 4, 1)), "the tasks read BAR 4, and no input is on it"),
    ],
)
def test_a_tensor_that_contradicts_the_tasks_is_named(side, tensor, message):
    program = replace(ARTICLE, **{side: (Tensor.planar("t", *tensor),)})
    (sentence,) = misfits(program, program.tasks())
    assert message in sentence


def test_the_cores_read_a_whole_source_whatever_the_broadcast_bits():
    program = ARTICLE.patched(0, "Common.Broadcast.Src1C", 1)
    program = replace(program, inputs=(Tensor.planar("t", 4, (1, 8, 1, 4)),))
    assert "the tasks read 1986" in next(misfits(program, program.tasks()))


@pytest.mark.cases(where=lambda case: not {"td_patches", "td_count"} & case.entry.keys())
def test_apples_programs_fit_their_tensors(case):
    assert list(misfits(case.program, Review(case.program).tasks)) == []
