from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.containers import load_program
from anesim.toolchain.containers.anec import encode_anec


def test_apples_files_read_as_the_corpus_describes_them(corpus):
    names = [name for name in corpus.programs if name.endswith(".hwx")]
    assert names
    for name in names:
        assert replace(load_program(corpus.path(name)), buffer_bytes={}) == corpus.program(name)


@pytest.mark.parametrize("name_kind", [0x06, 0x40])
@pytest.mark.parametrize("offset", [0x4000, 0x8000])
@pytest.mark.parametrize(
    ("inputs", "output"), [((5, 6), 4), ((4, 5), 6), ((4, 6), 5)], ids=["first", "last", "between"]
)
def test_bindings_come_from_the_file(article, make_hwx, load, name_kind, offset, inputs, output):
    x, y = article.inputs[0], article.outputs[0]
    program = replace(
        article,
        inputs=tuple(replace(x, name=f"in{bar}", bar=bar) for bar in inputs),
        outputs=(replace(y, bar=output),),
    )
    shuffled = replace(program, inputs=program.inputs[::-1])
    data = make_hwx(shuffled, name_kind=name_kind, offset=offset)
    assert replace(load(data, ".hwx"), buffer_bytes={}) == program


@pytest.mark.parametrize("bar", [2, 7])
def test_weights_may_lie_on_any_bar(article, make_hwx, load, bar):
    moved = article.patched(0, "Header.KernelBars.KBase0", bar)
    moved = load(
        make_hwx(replace(moved, kernel=bytes(64), constants={bar: article.kernel})), ".hwx"
    )
    x = [np.arange(32).reshape(8, 4)]
    wanted = Model(article, "reference").predict(x)
    for program in moved, load(encode_anec(moved), ".anec"):
        np.testing.assert_array_equal(Model(program, "reference").predict(x), wanted)


@pytest.mark.parametrize(("generation", "name"), [(1, "H11"), (5, "H14"), (99, "subtype 99")])
def test_another_generation_is_refused_by_name(article, make_hwx, load, generation, name):
    with pytest.raises(InputError, match=f"another chip generation .*{name}"):
        load(make_hwx(article, generation=generation), ".hwx")


def test_every_truncation_is_refused(article, make_hwx, load):
    data = make_hwx(article)
    for size in [*range(1, len(data), 97), len(data) - 1]:
        with pytest.raises(InputError, match="truncated"):
            load(data[:size], ".hwx")


def test_ordinary_mach_o_is_refused(article, make_hwx, load):
    with pytest.raises(InputError, match=r"not a \.hwx file"):
        load(b"\xcf\xfa\xed\xfe" + make_hwx(article)[4:], ".hwx")
