"""ONNX's own node tests: each passes within FP16 tolerance, or is refused before it runs.

The tolerance is doubled for Gelu, GeGLU, CausalConvWithState and AffineGrid, and four times as wide
for Elu and for bfloat16. Two softmax cases are compared on inputs rounded to FP16, and a cast turns
NaN into +∞.
"""

import warnings
from collections import Counter

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.compiler import compile_model

pytestmark = pytest.mark.slow

TOLERANCE = 0.003  # times 1 + |expected|
# Tables of 33 knots come no closer, and an affine grid's sums cancel.
WIDER = {"Elu": 0.012} | dict.fromkeys(
    ["Gelu", "GeGLU", "CausalConvWithState", "AffineGrid"], 0.006
)
# Their inputs, 10000 to 10003, are one and the same number in FP16.
NEED_ROUNDED_INPUTS = ("test_softmax_large_number", "test_logsoftmax_large_number")
ON_THE_CHIP = """
    Abs Add And Attention AveragePool BatchNormalization Cast Celu Clip Concat Conv
    ConvTranspose CumSum DepthToSpace DequantizeLinear Div Dropout Einsum Elu Erf Exp Expand
    Flatten Gelu Gemm GlobalAveragePool GlobalMaxPool Greater
    GreaterOrEqual GroupNormalization HardSigmoid HardSwish Identity If InstanceNormalization
    LRN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization MatMul
    Max MaxPool Mean Min Mish Mul Neg Not Or PRelu Pad Pow QuantizeLinear RMSNormalization
    Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceSum ReduceSumSquare Relu Reshape Resize RotaryEmbedding Round ScatterND Selu Sigmoid
    Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tanh Tile Transpose
    Unsqueeze Upsample Where Xor
"""
WITH_THE_HOST = """
    ArgMax Cos GRU Gather GatherElements GatherND GridSample IsNaN LSTM Loop NonMaxSuppression
    NonZero RNN RoiAlign STFT Scan Sin TopK Unique
"""


def cases_on_tensors():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        inputs, outputs = (
            [numpy_helper.to_array(a) if isinstance(a, TensorProto) else a for a in arrays]
            for arrays in case.data_sets[0]
        )
        tensors = all(isinstance(array, np.ndarray | np.generic) for array in (*inputs, *outputs))
        if tensors and "_expanded" not in case.name:
            yield case, case.model.graph.node[-1], inputs, outputs


def mismatch(node, got, wanted):
    narrow = wanted.dtype.isbuiltin != 1  # such as bfloat16, which NumPy lacks
    if got.shape != wanted.shape or not (narrow or got.dtype == wanted.dtype):
        return True
    got, wanted = got.astype(float), wanted.astype(float)
    if node.op_type in ("Cast", "CastLike"):  # the chip reads NaN as +∞, and the run warns
        wanted = np.where(np.isnan(wanted) & np.isposinf(got), np.inf, wanted)
    tolerance = WIDER.get(node.op_type, TOLERANCE) * (4 if narrow else 1)
    return not np.allclose(got, wanted, tolerance, tolerance, equal_nan=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_node_tests_pass_or_are_refused():
    chip, host, refused, wrong = Counter(), Counter(), Counter(), []
    for case, node, inputs, expected in cases_on_tensors():
        try:
            program = compile_model(case.model, inputs=inputs)
        except InputError:
            refused[node.op_type] += 1
            continue
        if case.name in NEED_ROUNDED_INPUTS:
            rounded = inputs[0].astype(np.float16).astype(np.float32)
            expected = ReferenceEvaluator(case.model).run(None, {node.input[0]: rounded})
        pairs = zip(Model(program, "reference").predict(inputs), expected, strict=True)
        wrong += [case.name] * any(mismatch(node, *pair) for pair in pairs)
        hosted = any(place["on"] == "host" for place in program.metadata["placement"])
        (host if hosted or not program.jobs else chip)[node.op_type] += 1
    print(f"{chip.total()} on the chip, {host.total()} with the host, {refused.total()} refused")
    assert not wrong
    assert set(ON_THE_CHIP.split()) <= set(chip) and set(WITH_THE_HOST.split()) <= set(host)
    # The exact counts vary with the versions of onnx and onnxruntime.
    assert chip.total() >= 750 and chip.total() + host.total() >= 1250
