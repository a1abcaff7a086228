import struct

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.sim.reference import run_job
from anesim.toolchain.builder import Affine, Conv, build_program
from anesim.toolchain.containers.anec import encode_anec, read_anec

RANDOM = np.random.default_rng(0)
LAYERS = [Conv(RANDOM.normal(size=(20, 20))), Affine(2, 1), Conv(RANDOM.normal(size=(3, 20)))]


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("offset", [0x800, 0x1000])
def test_the_file_runs_wherever_a_library_reads_its_image(layers, offset):
    program, x = build_program((20, 2, 3), LAYERS[:layers]), RANDOM.normal(size=(20, 2, 3))
    data = encode_anec(program)
    size, first_size, count, task_bytes = struct.unpack_from("<QIIQ", data)
    image = np.frombuffer(data[offset:][:size] + bytes(-size % 64), np.uint8).copy()
    buffers = {0: image, **program.buffers([x])}
    bars = [bar + 1 << 24 for bar in range(32)]
    bars[1] = bars[0] + task_bytes
    dram = {bars[bar]: buffer for bar, buffer in buffers.items()}
    run_job(dram, bars, address=bars[0], size=first_size, count=count)
    [y], [expected] = program.outputs, Model(program, "reference").predict([x])
    assert expected.any() and y.unpack(buffers[y.bar]).tobytes() == expected.tobytes()


def test_a_file_that_lost_0x800_bytes_is_not_taken_for_one_with_its_image_there():
    with pytest.raises(InputError, match="truncated"):
        read_anec(encode_anec(build_program((20, 2, 3), LAYERS))[:-0x800])
