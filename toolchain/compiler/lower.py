"""Pass 3: turns each node into steps, and hands the graph's outputs to the host."""

import math

from ...hdl.config import Config
from .boundary import HostArray
from .graph import Graph, Node, Unsupported
from .layout import View
from .operators import OPERATORS
from .schedule import Schedule

__all__ = ["lower"]

_CHIP_TYPES = ("float16", "float32", "float64", "bool")  # all held as FP16, a boolean as 0 or 1


def lower(graph: Graph, config: Config) -> Schedule:
    """Raises InputError if this pass, or one before it, has refused any node."""
    schedule = Schedule(graph, config)
    needed = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs if name)}
    for schedule.layer, node in enumerate(graph.nodes):
        for name in filter(None, node.inputs):
            if name not in schedule.values:  # its node was refused: go on as if it were an input
                schedule.values[name] = HostArray(name, graph.shapes[name])
        try:
            _lower_node(schedule, node, needed)
        except Unsupported as reason:
            graph.refuse(node.principal, reason)

    schedule.layer = len(graph.nodes)
    for name in filter(schedule.values.__contains__, graph.outputs):  # unless its node was refused
        try:
            _lower_output(schedule, name)
        except Unsupported as reason:
            graph.refusals.append(f"{name!r} (output): {reason}")
    graph.raise_refusals()
    return schedule


def _lower_node(schedule: Schedule, node: Node, needed: set[str]) -> None:
    graph, operator = schedule.graph, OPERATORS[node.operator]
    operands = [schedule.values[name] if name else None for name in node.inputs]
    on_host = operator.on_host and not any(isinstance(operand, View) for operand in operands)
    dtype = graph.dtypes[node.outputs[0]]
    if not operator.lower or not (dtype.name in _CHIP_TYPES or (on_host and dtype.kind in "iu")):
        raise Unsupported(f"it computes in {dtype.name}, and the chip in FP16")
    results = operator.lower(schedule, node, *operands)
    values = dict(
        zip(node.outputs, results if isinstance(results, list) else [results], strict=False)
    )
    for name in filter(None, node.outputs):
        if name in values and values[name].shape != graph.shapes[name]:
            raise Unsupported(f"its operands do not give the shape {list(graph.shapes[name])}")
        if name in needed and name not in values:
            raise Unsupported(f"its further output {name!r} is not supported")
    schedule.values |= values


def _lower_output(schedule: Schedule, name: str) -> None:
    """An output needs a whole buffer of its own, which some task has written."""
    graph = schedule.graph
    if graph.dtypes[name].name not in _CHIP_TYPES or not math.prod(graph.shapes[name]):
        raise Unsupported(f"the chip cannot return {graph.dtypes[name]} {list(graph.shapes[name])}")
    view = schedule.view(schedule.values[name])
    buffer = view.buffer
    if buffer.port or buffer.data is not None or view.size != math.prod(buffer.shape):
        view = schedule.compact(view, view.lane)
    schedule.boundary.receive(name, view)
