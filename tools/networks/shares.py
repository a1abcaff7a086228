"""The share of a model's MACs that the chip does."""

import math
from collections import Counter

from anesim.toolchain.analysis.structure import forward, given
from anesim.toolchain.frontends import read_model
from anesim.toolchain.frontends.signature import by_name
from anesim.toolchain.network.foreign import Foreign
from anesim.toolchain.network.operators import MatMul
from anesim.toolchain.network.windows import Conv


def share_on_chip(path, inputs, report):
    """The shapes are those of an FP32 run, since some depend on the data."""
    network, by_layer = read_model(path, inputs=inputs), Counter()

    def count(node, live, result):
        shapes = [v.shape if v.is_constant else live[v].shape for v in node.inputs]
        if isinstance(node.operator, Foreign):  # whose every result is a node
            by_layer[node.name] = _foreign_macs(node.operator.graph.model.graph, shapes, result)
        elif isinstance(node.operator, Conv):
            by_layer[node.name] += result.size * math.prod(shapes[1][1:])
        elif isinstance(node.operator, MatMul):
            by_layer[node.name] += result.size * shapes[0][-1]
        return result

    arrays = by_name(inputs, [terminal.name for terminal in network.inputs])
    forward(network, given(network, arrays), count)
    on_chip = {place.layer for place in report.placement if place.on == "chip"}
    return sum(by_layer[name] for name in on_chip) / by_layer.total()


def _foreign_macs(graph, given_shapes, result):
    known = {port.name: shape for port, shape in zip(graph.input, given_shapes, strict=True)}
    known |= {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    if any(node.op_type == "Scan" for node in graph.node):  # a recurrent layer of Core ML
        ((steps, batch, _),) = (shape for shape in given_shapes if len(shape) == 3)
        matrices = (shape for shape in given_shapes if len(shape) == 2 and shape[0] != batch)
        return steps * batch * sum(map(math.prod, matrices))
    node = graph.node[-1]
    match node.op_type, [known.get(name, ()) for name in node.input]:
        case "Conv", [_, weights, *_]:
            return result.size * math.prod(weights[1:])
        case "ConvTranspose", [x, weights, *_]:
            return math.prod(x) * math.prod(weights[1:])
        case "MatMul" | "Gemm", [x, *_]:
            return result.size * x[-1]
        case "LSTM" | "GRU" | "RNN", [x, weights, recurrence, *_]:
            return x[0] * x[1] * (math.prod(weights) + math.prod(recurrence))
    return 0
