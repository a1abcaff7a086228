"""Writes what users store, with each program's inputs and outputs: `write.py VERSION`.

Run it under the commit of that format version: 8970bb4 for 1, and a1f47b0 for 2.
"""

import json
import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from anesim.cli.main import main
from anesim.sim import Model
from anesim.toolchain.builder import Affine, Conv, build_program
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.containers import write_anec

VERSION = int(sys.argv[1])
FOLDER = Path(__file__).parent / f"version{VERSION}"
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return (RANDOM.normal(size=shape) / 2).astype(np.float16).astype(np.float32)


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def built(x, *layers):
    return build_program(x.shape, layers, dtype=x.dtype if x.itemsize == 1 else "float16"), [x]


def compiled(inputs, *nodes, **constants):
    """A node is an operator, its operands and its attributes. Node i gives "y{i}"."""
    graph = helper.make_graph(
        [helper.make_node(op, args, [f"y{i}"], **rest) for i, (op, args, rest) in enumerate(nodes)],
        "released",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(f"y{len(nodes) - 1}")],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return compile_model(model), list(inputs.values())


def patched(program, inputs, task, **fields):
    for path, value in fields.items():
        program = program.patched(task, path.replace("_", "."), value)
    return program, inputs


STRIDED = {"strides": [2, 2], "pads": [1, 1, 1, 1]}
POOL = {"kernel_shape": [3, 3], **STRIDED}
PROGRAMS = {
    "uneven": compiled({"x": normal(2, 6)}, ("Gemm", "xwb", {}), w=normal(6, 24), b=normal(24)),
    "strided": compiled(
        {"x": normal(1, 4, 7, 7)},
        ("Conv", "xwb", STRIDED),
        ("Tanh", ["y0"], {}),
        w=normal(19, 4, 3, 3),
        b=normal(19),
    ),
    "dilated_groups": compiled(
        {"x": normal(1, 4, 7, 7)},
        ("Conv", "xw", {"dilations": [2, 2], "group": 2}),
        w=normal(6, 2, 2, 2),
    ),
    "average_pool": compiled({"x": normal(1, 3, 7, 7)}, ("AveragePool", "x", POOL)),
    "max_pool": compiled({"x": normal(1, 3, 7, 7) - 4}, ("MaxPool", "x", POOL)),
    "attention": compiled(
        {"q": normal(5, 8), "k": normal(8, 19)}, ("MatMul", "qk", {}), ("Softmax", ["y0"], {})
    ),
    "int8": built(
        integers(np.int8, 5, 3, 3),
        Conv(integers(np.int8, 20, 5), normal(20) * 99, scale=1 / 128, dtype="uint8"),
        Conv(integers(np.uint8, 3, 20), scale=1 / 4096, dtype="int8", sparse=True),
    ),
    "chained": built(normal(3, 4, 4), Conv(normal(67, 3), normal(67)), Affine(2, 1, relu=True)),
}
if VERSION == 1:
    PROGRAMS |= {
        "strided_copy": patched(
            *built(normal(4, 6, 6), Conv(normal(4, 4, 3, 3), normal(4), stride=2, padding=1)),
            0,
            NE_MACCfg_KernelMode=1,
            L2_L2Cfg_PaddingMode=2,
        ),
        "idle_fields": patched(
            *built(normal(4, 2, 4), Affine(2, 1)),
            0,
            PE_Cfg_OpMode=4,
            Common_Broadcast=0x700,
        ),
    }
else:
    PROGRAMS |= {
        "host_steps": compiled(
            {"i": np.array([3, 0, 6])},
            ("Gather", "ti", {}),
            ("MatMul", ["y0", "w"], {}),
            ("ArgMax", ["y1"], {"axis": 1}),
            t=normal(7, 8),
            w=normal(8, 9),
        ),
        "cast_input": compiled(
            {"a": integers(np.uint8, 2, 3), "b": normal(2, 3)},
            ("Cast", "a", {"to": TensorProto.FLOAT}),
            ("Sub", ["y0", "b"], {}),
        ),
        "quantized": compiled(
            {"x": normal(3, 16)},
            ("DequantizeLinear", "qs", {}),
            ("MatMul", ["x", "y0"], {}),
            q=integers(np.int8, 16, 12),
            s=np.float32(1 / 64),
        ),
        "layer_norm": compiled(
            {"x": normal(3, 16)}, ("LayerNormalization", "xs", {}), s=normal(16)
        ),
        "add": compiled({"a": normal(2, 3, 4), "b": normal(3, 1)}, ("Add", "ab", {})),
    }


if __name__ == "__main__":  # a sweep's workers import this file
    FOLDER.mkdir(exist_ok=True)
    for name, (program, inputs) in PROGRAMS.items():
        write_anec(program, FOLDER / f"{name}.anec")
        outputs = Model(FOLDER / f"{name}.anec", "reference").predict(inputs)
        arrays = {f"input{i}": x for i, x in enumerate(inputs)}
        np.savez_compressed(FOLDER / f"{name}.npz", output=outputs[0], **arrays)

    program, _ = PROGRAMS["int8"]
    (FOLDER / "int8.descriptors").write_bytes(program.descriptors)
    (FOLDER / "int8.kernel").write_bytes(program.kernel)
    tensors = [
        {"name": t.name, "dir": side, "bar": t.bar, "shape": t.shape, "dtype": t.dtype}
        for side, (t,) in (("in", program.inputs), ("out", program.outputs))
    ]
    layout = {"kernel_file": "int8.kernel", "tensors": tensors}
    (FOLDER / "int8.json").write_text(json.dumps(layout) + "\n")

    job = [str(FOLDER / "strided.anec"), "--random", "0"]
    main(["run", *job, "--report", str(FOLDER / "report.json")])
    main(["sweep", *job, "--set", "memory_latency=140,280", "-o", str(FOLDER / "sweep.csv")])
