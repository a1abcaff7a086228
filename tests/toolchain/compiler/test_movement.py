"""Views, copies and layouts. Moving elements is exact."""

import tracemalloc

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.errors import InputError
from anesim.toolchain.network import composite


def random_shape(rng, size):
    shape = []
    while size > 1 and len(shape) < 3:
        divisors = [n for n in range(1, min(size, 128) + 1) if size % n == 0]
        size //= (chosen := int(rng.choice(divisors)))
        shape.append(chosen)
    return rng.permutation([*shape, size])


def random_move(b, x, others):
    rng, axis = b.rng, int(b.rng.integers(x.rank))
    size, small = x.shape[axis], x.size < 4000
    match rng.integers(10):
        case 0:
            return b.reshape(x, random_shape(rng, x.size))
        case 1:
            return b.transpose(x, rng.permutation(x.rank))
        case 2:
            start = int(rng.integers(size))
            return b.slice(x, axis, start, None, int(rng.choice([1, 1, 2, -1])))
        case 3 if small:
            parts = [y for y in others if y.shape == x.shape][-2:]
            return b.concat([b.unary("relu", x), *parts], axis)
        case 4 if small and x.rank < 5:
            shape = [*x.shape[:axis], 1, *x.shape[axis:]]
            return b.expand(b.reshape(x, shape), [*x.shape[:axis], 3, *x.shape[axis:]])
        case 5 if small:
            widths = [rng.integers(0, 3, 2) * (a == axis) for a in range(x.rank)]
            return b.pad(x, widths, str(rng.choice(["constant", "edge", "reflect", "wrap"])), 2)
        case 6:
            return b.gather(x, rng.integers(-size, size, 3), axis)
        case 7:
            return b.binary(
                "min", x, b.reduce(str(rng.choice(["max", "min"])), b.mul(x, -1), [axis])
            )
        case 8:
            return b.binary("max", x, next(y for y in others if y.shape == x.shape))
    return b.unary("abs", b.sub(x, 1.0))


@pytest.mark.parametrize("seed", range(60))
def test_random_moves_are_exact(new_sketch, seed):
    b = new_sketch(seed)
    shape = b.rng.choice([1, 2, 3, 5, 8, 32, 64], b.rng.integers(1, 4))
    values = [b.given(values=b.rng.integers(-99, 99, shape).astype(np.float32))]
    for _ in range(8):
        values.append(random_move(b, values[-1], values))
    config = Config(l2_bytes=int(b.rng.choice([16 << 10, 2 << 20])))
    b.agrees(values[-1], values[4], tolerance=0, config=config)


def test_a_concatenation_of_channels_is_written_in_place(b):
    x = b.given(1, 4, 9, 9)
    for _ in range(3):
        x = b.concat([b.conv(x, b.random(n, x.shape[1], 1, 1, scale=0.3)) for n in (3, 5)], 1)
    assert b.agrees(x).task_count == 6


def test_a_reversal_takes_tasks_in_proportion_to_the_root_of_its_length(b):
    assert b.agrees(b.slice(b.given(3001), 0, None, None, -1), tolerance=0).task_count < 150


def test_an_expansion_is_a_view(b):
    sums = b.add(b.expand(b.given(1, 40), (50, 40)), b.given(50, 40))
    assert b.agrees(sums).task_count == 1


def test_transposes_go_by_their_own_name(b):
    with b.source("swap", "Transpose"):
        x = b.transpose(b.given(40, 50), (1, 0))
    with b.source("sum", "Add"):
        y = b.add(b.given(50, 40), x)
    with b.source("dense", "MatMul"):
        y = b.matmul(y, b.random(40, 8))
    program = b.agrees(y)
    tasks = list(zip(program.layers, program.metadata["operators"], strict=True))
    assert ("swap", "Transpose") in tasks or ("sum/transpose", "Transpose") in tasks
    assert [task for task in tasks if task[1] != "Transpose"] == [
        ("sum", "Add"),
        ("dense", "MatMul"),
    ]


def test_an_encoder_layer_takes_no_task_to_transpose(b):
    x = b.given(1, 40, 64)
    for _ in range(2):
        y = composite.layer_norm(b, x, [-1], 1e-5)
        heads = (b.reshape(b.matmul(y, b.random(64, 64, scale=0.1)), (1, 40, 2, 32)) for _ in "qkv")
        y = composite.attention(b, *(b.move_axis(head, 2, 1) for head in heads))
        y = b.reshape(b.move_axis(y, 1, 2), x.shape)
        x = b.add(x, b.matmul(y, b.random(64, 64, scale=0.1)))
    assert "Transpose" not in b.agrees(x).metadata["operators"]


@pytest.mark.parametrize(
    "build",
    [
        lambda b: b.slice(b.input("x", [1 << 28]), 0, None, None, -1),
        lambda b: b.pad(b.input("x", [4]), [(0, 1 << 28)]),
        lambda b: b.pad(b.input("x", [4]), [(0, 1 << 28)], "reflect"),
        lambda b: b.pad(b.input("x", [4]), [(0, 1 << 28)], "wrap"),
        lambda b: b.pool("max", b.input("x", [1, 1, 4]), [2], pads=[(0, 1 << 28)]),
        lambda b: b.conv(b.input("x", [1, 1, 4]), np.ones((1, 1, 2)), pads=[(0, 1 << 28)]),
        lambda b: b.expand(1.0, [1 << 29]),
        lambda b: b.matmul(b.input("x", [1, 1 << 14]), b.expand(1.0, [1 << 14, 1 << 15])),
        lambda b: b.conv(b.input("x", [10**8, 1, 2, 2]), np.ones((1, 1, 2, 2))),
    ],
)
def test_what_is_too_large_is_refused_before_it_is_built(b, build):
    tracemalloc.start()
    with pytest.raises(InputError, match=r"limit of|must be under"):
        b.compile(build(b))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20


def test_a_growing_list_is_joined_without_a_copy(b):
    parts = [b.conv(b.given(1, 4, 6, 6), b.random(8, 4, 1, 1))]
    for _ in range(4):
        x = b.concat(parts, 1)
        parts.append(b.conv(x, b.random(4, x.shape[1], 1, 1, scale=0.3)))
    assert b.agrees(b.concat(parts, 1)).task_count <= 6


def test_patches_are_cut_with_one_merge_of_axes(b):
    """As MobileViT does it. Its first reshape merges the channels with the rows."""
    x = b.transpose(b.reshape(b.given(1, 48, 16, 16), (48 * 8, 2, 8, 2)), (0, 2, 1, 3))
    patches = b.transpose(b.reshape(x, (1, 48, 64, 4)), (0, 3, 2, 1))
    assert b.agrees(patches, tolerance=0).task_count == 3


@pytest.mark.parametrize("shape", [(40, 70), (3, 33, 50)])
@pytest.mark.parametrize("function", ["tanh", "abs"])
def test_either_engine_transposes_as_it_stores(b, shape, function):
    y = b.move_axis(b.unary(function, b.given(*shape)), -1, -2)
    assert b.agrees(y, engine="native").task_count == 1
