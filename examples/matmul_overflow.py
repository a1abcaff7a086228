""" "My matmul is inf far below 65504": 33 terms of 1000 overflow the chip's accumulator.

    python examples/matmul_overflow.py [ENGINE]

FP16 reaches 65504, but the cores sum in Q16.16 fixed point, which ends at 32768.
"""

import sys

import numpy as np
import onnx

from anesim.sim import Model
from anesim.sim.check import check_model
from anesim.toolchain.compiler import compile_model

ENGINE = sys.argv[1] if sys.argv[1:] else "auto"
GRAPH = """
    <ir_version: 8, opset_import: ["": 17]>
    sum (float[1, 33] x) => (float[1, 1] y)
        <float[33, 1] weights = {%s}, float gain = {%f}>
    {
        product = MatMul(x, weights)
        y = Mul(product, gain)
    }
"""
inputs = [np.full((1, 33), 1000, np.float32)]

for title, gain in (
    ("As reported", 1),
    ("With the weights divided by 16, and the result times 16", 16),
):
    network = onnx.parser.parse_model(GRAPH % (", ".join([f"{1 / gain:f}"] * 33), gain))
    with Model(compile_model(network), ENGINE) as model:
        print(f"{title}: y = {model.predict(inputs)[0].item():g}")
    for finding in check_model(network, inputs, engine=ENGINE).findings:
        print(finding)
