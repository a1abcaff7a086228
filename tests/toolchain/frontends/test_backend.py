"""ONNX's own node tests: each passes within FP16 tolerance or is refused by name."""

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
from anesim.toolchain.compiler.operators import OPERATORS

pytestmark = pytest.mark.slow

SUPPORTED = {name for name in OPERATORS if not name.islower()}
TOLERANCE = 0.003  # times 1 + |expected|
TABLE_TOLERANCE = {"Gelu": 0.006, "Elu": 0.012}  # 33 knots come no closer
# Its inputs, 10000 to 10003, are one and the same number in FP16.
NEEDS_ROUNDED_INPUTS = "test_softmax_large_number"


def floating_point_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        nodes = case.model.graph.node
        inputs, outputs = (
            [numpy_helper.to_array(a) if isinstance(a, TensorProto) else a for a in arrays]
            for arrays in case.data_sets[0]
        )
        tensors = all(isinstance(array, np.ndarray | np.generic) for array in (*inputs, *outputs))
        alone = len(nodes) == 1 and not case.name.count("_expanded")
        if alone and nodes[0].op_type in SUPPORTED and tensors and outputs[0].dtype.kind in "fb":
            yield case, nodes[0], inputs, outputs


@pytest.mark.filterwarnings("ignore:input .* NaN")
def test_node_tests_pass_or_are_refused():
    passed, refused = Counter(), Counter()
    for case, node, inputs, expected in floating_point_cases():
        try:
            program = compile_model(case.model, inputs=inputs)
        except InputError as error:
            names = (*node.input, node.name or node.output[0])
            assert any(repr(name) in str(error) for name in names), case.name
            refused[node.op_type] += 1
            continue
        if case.name == NEEDS_ROUNDED_INPUTS:
            rounded = inputs[0].astype(np.float16).astype(np.float32)
            expected = ReferenceEvaluator(case.model).run(None, {node.input[0]: rounded})
        if node.op_type in ("Cast", "CastLike"):  # the chip reads NaN as +∞, and the run warns
            expected = [np.where(np.isnan(expected[0]), np.inf, expected[0])]
        tolerance = TABLE_TOLERANCE.get(node.op_type, TOLERANCE)
        for got, wanted in zip(Model(program, "reference").predict(inputs), expected, strict=True):
            np.testing.assert_allclose(
                got, wanted, tolerance, tolerance, err_msg=case.name, strict=True
            )
        passed[node.op_type] += 1
    print(f"{passed.total()} passed, {refused.total()} refused: {dict(refused)}")
    assert set(passed) == SUPPORTED
    assert passed.total() >= 300  # the exact count varies with the version of onnx
