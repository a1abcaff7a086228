"""The host's plan in a trailer: JSON, and behind it the bytes of its arrays and ONNX graphs."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ...hdl.errors import InputError
from ..formats.host import Cursor, HostPlan, HostStep, Port, State, Steps
from ..network.onnx_graph import OnnxGraph
from .reading import Parts, Record

__all__ = ["decode_plan", "encode_plan"]


def encode_plan(
    plan: HostPlan, between: Sequence[Steps] = ()
) -> tuple[dict[str, Any], list[bytes]]:
    graphs: dict[OnnxGraph, int] = {}

    def listed(steps: Steps) -> list[dict[str, Any]]:
        return [
            {key: value for key, value in vars(step).items() if key != "graph"}
            | ({"graph": graphs.setdefault(step.graph, len(graphs))} if step.graph else {})
            for step in steps
        ]

    description = {
        **{
            part: [asdict(item) for item in getattr(plan, part)]
            for part in ("inputs", "outputs", "states", "cursors")
        },
        "exact": plan.exact,
        "before": listed(plan.before),
        "between": [{"steps": listed(steps)} for steps in between],
        "after": listed(plan.after),
        "constants": [asdict(Port(n, a.shape, a.dtype.name)) for n, a in plan.constants.items()],
        "graphs": [len(graph.data) for graph in graphs],
    }
    arrays = (a.astype(a.dtype.newbyteorder("<")).tobytes() for a in plan.constants.values())
    return description, [*arrays, *(graph.data for graph in graphs)]


def decode_plan(record: Record, parts: Parts, version: int) -> tuple[HostPlan, tuple[Steps, ...]]:
    """The plan, and the steps between the jobs."""
    constants = {}
    for port in map(_port, record.records("constants")):
        dtype = np.dtype(port.dtype).newbyteorder("<")
        contents = parts.take(math.prod(port.shape) * dtype.itemsize, repr(port.name))
        constants[port.name] = np.frombuffer(contents, dtype).reshape(port.shape)
    sizes = record.sequence("graphs", int, [])
    graphs = [OnnxGraph(bytes(parts.take(size, "an ONNX graph"))) for size in sizes]

    def steps(holder: Record, key: str) -> Steps:
        return tuple(_step(item, graphs) for item in holder.records(key))

    before = steps(record, "before")
    plan = HostPlan(
        tuple(map(_port, record.records("inputs"))),
        tuple(map(_port, record.records("outputs"))),
        before,
        steps(record, "after"),
        constants,
        tuple(map(_state, record.records("states"))),
        tuple(map(_cursor, record.records("cursors"))),
        record.sequence("exact", str) if version > 2 else _sources_of_integers(before),
    )
    return plan, tuple(steps(item, "steps") for item in record.records("between"))


def _sources_of_integers(before: Steps) -> tuple[str, ...]:
    """Up to version 2, these were the only inputs that the host did not round to FP16."""
    names: set[str] = set()
    for step in reversed(before):
        to_integer = step.operation == "cast" and "int" in str(step.options.get("dtype"))
        if to_integer or step.output in names:
            names.update(step.inputs)
    return tuple(sorted(names))


def _port(record: Record) -> Port:
    return Port(
        record.get("name", str),
        record.sequence("shape", int),
        record.get("dtype", str),
        record.get("is_open", bool, False),
    )


def _step(record: Record, graphs: Sequence[OnnxGraph]) -> HostStep:
    index = record.get("graph", int, None)
    if index is not None and not 0 <= index < len(graphs):
        raise InputError(f"{record.name} runs graph {index}, and there are {len(graphs)}")
    return HostStep(
        record.get("operation", str),
        record.sequence("inputs", str),
        record.get("output", str),
        record.get("options", dict),
        None if index is None else graphs[index],
    )


def _state(record: Record) -> State:
    return State(
        record.get("name", str),
        record.sequence("shape", int),
        record.get("bar", int),
        record.get("offset", int),
        record.sequence("strides", int),
    )


def _cursor(record: Record) -> Cursor:
    return Cursor(
        record.get("bar", int),
        record.get("state_bar", int),
        record.get("array", str),
        record.get("stride", int),
        record.get("limit", int),
    )
