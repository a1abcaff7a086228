""" "Attention returns zeros": 4,096 terms of 2^-12 × 0.0005 each vanish in the chip's accumulator.

    python examples/attention_zeros.py [ENGINE]

Even attention over 4,096 tokens gives each a weight of 2^-12. Its product with a small value lies
far below the step of the Q16.16 accumulator, 2^-16, and is dropped before it can add up.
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
    attention (float[1, 4096] scores, float[4096, 4] values) => (float[1, 4] y)
        <float gain = {%f}>
    {
        weights = Softmax(scores)
        raised = Mul(weights, gain)
        context = MatMul(raised, values)
        y = Div(context, gain)
    }
"""
inputs = [np.zeros((1, 4096), np.float32), np.full((4096, 4), 0.0005, np.float32)]

for title, gain in (
    ("As reported", 1),
    ("With the weights times 2^14, and the result divided", 2**14),
):
    network = onnx.parser.parse_model(GRAPH % gain)
    with Model(compile_model(network), ENGINE) as model:
        print(f"{title}: y = {model.predict(inputs)[0][0, 0]:.3g}")
    for finding in check_model(network, inputs, engine=ENGINE).findings:
        print(finding)
