"""Small ONNX graphs, and their results on the chip and in onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from anesim.sim import Model
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.frontends import read_model


class Net:
    """`net.Relu(x)` adds a node and returns its output's name. Arrays and lists are constants."""

    def __init__(self, seed=0, opset=20, dtype=np.float32):
        self.rng, self.opset, self.dtype = np.random.default_rng(seed), opset, np.dtype(dtype)
        self.nodes, self.initializers, self.declared, self.inputs = [], [], [], {}
        self.functions = []

    def random(self, *shape, scale=1.0):
        """Values that FP16 holds exactly."""
        return (self.rng.standard_normal(shape) * scale).astype(np.float16).astype(self.dtype)

    def weights(self, *shape):
        return self.random(*shape, scale=np.prod(shape[1:]) ** -0.5)

    def input(self, *shape, values=None, declared=None):
        name = f"x{len(self.inputs)}"
        array = self.inputs[name] = self.random(*shape) if values is None else values
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.declared.append(helper.make_tensor_value_info(name, kind, declared or array.shape))
        return name

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, operator):
        def add(*operands, name=None, outputs=1, **attributes):
            name = name or f"{operator.lower()}{len(self.nodes)}"
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            results = [name, *(f"{name}_{index}" for index in range(1, outputs))]
            self.nodes.append(helper.make_node(operator, inputs, results, name, **attributes))
            return results if outputs > 1 else name

        return add

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(n) for n in outputs or self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "net", self.declared, results, self.initializers)
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        opsets = [helper.make_opsetid(*pair) for pair in domains.items()]
        return helper.make_model(
            graph, opset_imports=opsets, functions=self.functions, ir_version=10
        )

    def compile(self, *outputs, config=None):
        return compile_model(self.model(*outputs), inputs=self.inputs, config=config)

    def run(self, *outputs, engine="reference", config=None):
        with Model(self.compile(*outputs, config=config), engine, config) as model:
            return model.run(self.inputs)

    def on_host(self, *outputs, **options):
        """The operator of each layer that the host runs, in a run that `agrees`."""
        places = self.agrees(*outputs, **options).report.placement
        return {place.layer: place.operator for place in places if place.on == "host"}

    def exact(self, *outputs):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(self.model(*outputs).SerializeToString(), options)
        return session.run(None, self.inputs)

    def means_the_same(self, *outputs, tolerance=1e-5):
        """As `agrees`, but for the network's own FP32 evaluation, which it returns."""
        network = read_model(self.model(*outputs), inputs=self.inputs)
        assert not network.blockers
        values = network.evaluate(self.inputs)
        for output, wanted in zip(network.outputs, self.exact(*outputs), strict=True):
            got, limit = values[output.value], tolerance * max(abs(wanted).max(), 1)
            np.testing.assert_allclose(got.astype(output.dtype), wanted, 0, limit, strict=True)
        return network

    def agrees(self, *outputs, tolerance=3e-3, floor=0.0, **options):
        """Asserts that no element is further from onnxruntime's than `tolerance` of the largest."""
        run = self.run(*outputs, **options)
        for got, wanted in zip(run.outputs.values(), self.exact(*outputs), strict=True):
            limit = tolerance * max(abs(wanted).max(), floor)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=limit, strict=True)
        return run


@pytest.fixture
def run_onnxruntime():
    """Runs a file. Unless told otherwise, an x86 without VNNI saturates sums of 8-bit products."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return lambda path, inputs: onnxruntime.InferenceSession(path, options).run(None, inputs)


@pytest.fixture
def new_net():
    return Net


@pytest.fixture
def net():
    return Net()
