"""A network and a schedule as text, for `anesim compile --dump`."""

from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from ..assembly.tasks import NeuralTask, Task, Window
from ..cost import Work, job_costs
from ..formats.tables import Table
from ..network import Network, Value
from ..network.windows import Sweep
from .activations import Activation
from .schedule import CHAINED, Schedule
from .views import Buffer, View

__all__ = ["list_network", "list_schedule"]

# Shown with the operands, or no matter of the operation.
_UNLISTED = frozenset(
    {"source", "second", "result", "input", "output", "groups", "kernel", "type"}
    | {"tile_height", "transpose", "loads_ahead", "aliases"}
)


def _size(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def _text(item: Any) -> str:
    match item:
        case Value() | np.ndarray():
            return f"constant[{_size(item.shape)}]"
        case Activation(table, _):
            return "table" if table else "relu"
        case Table():
            return "table"
        case Enum():
            return item.name.lower()
        case float():
            return f"{item:.5g}"
        case Sweep() | Window():
            parts, usual = item._asdict().items(), item._field_defaults
            return f"({', '.join(f'{n}={_text(p)}' for n, p in parts if p != usual.get(n))})"
        case tuple():
            return f"({', '.join(map(_text, item))})"
    return f"({_settings(item)})" if is_dataclass(item) else str(item)


def _settings(item: Any, unlisted: frozenset[str] = frozenset()) -> str:
    """The fields that differ from their defaults."""
    shown = []
    for each in fields(item):
        usual = each.default if each.default_factory is MISSING else each.default_factory()
        value = getattr(item, each.name)
        if each.name not in unlisted and (isinstance(value, np.ndarray) or value != usual):
            shown.append(f"{each.name}={_text(value)}")
    return ", ".join(shown)


def list_network(network: Network) -> Iterator[str]:
    """A line for each node, with the results numbered in their order."""
    names: dict[Value, str] = {}

    def name(value: Value) -> str:
        return _text(value) if value.is_constant else names.setdefault(value, f"%{len(names)}")

    for kind, ports in (("input", network.inputs), ("state", network.states)):
        for port, value, _ in ports:
            yield f"{name(value)} [{_size(value.shape)}] = {kind} {port!r}"
    for node in network.nodes:
        operator, operands = node.operator, " ".join(map(name, node.inputs))
        call = f"{type(operator).__name__}({_settings(operator)}) {operands}"
        yield f"{name(node.output)} [{_size(node.output.shape)}] = {call}  # {node.name!r}"
    yield from (f"output {port!r} = {name(value)}" for port, value, _ in network.outputs)
    yield from (f"state {port!r} = {name(after)}" for port, _, after in network.states)


def _operation(task: Task) -> str:
    settings = _settings(task, _UNLISTED)
    if not isinstance(task, NeuralTask):
        return f"planar {_text(Work.of_task(task).type)}({settings})"
    kernel = task.kernel
    size = sum(size for _, size in kernel.spans)
    streams = f", {size} bytes in blocks of {kernel.block_channels}" * kernel.has_weights
    table = ", with a table" * kernel.has_table
    return f"{kernel.cores} core{'s' * (kernel.cores > 1)}({settings}){table}{streams}"


def list_schedule(schedule: Schedule) -> Iterator[str]:
    """Each task with its estimated cycles, its tiles, and its views as [group×C×H×W]."""
    numbers: dict[Buffer, int] = {}

    def where(view: View) -> str:
        place, number = schedule.places[view.buffer], numbers.setdefault(view.buffer, len(numbers))
        memory = "L2" if place.bar is None else f"BAR {place.bar}"
        address = place.base + place.distance(view.buffer, view.offset)
        inner = "none" if view.inner is None else "gCHW"[view.inner]
        lies = "chained" if place == CHAINED else f"{memory} + {address:#x}"
        return f"b{number} {view.buffer.dtype}[{_size(view.shape)}], inner {inner}, {lies}"

    costs = job_costs(map(Work.of_task, schedule.staged), schedule.config)
    for index, (each, task, cost) in enumerate(
        zip(schedule.tasks, schedule.staged, costs, strict=True)
    ):
        estimate = f"about {cost.cycles:,} cycles" if cost.cycles else "at once with the last"
        operator = repr(each.label.operator)[1:-1]  # a user's text stays on its line
        rows = task.tile_height
        yield f"task {index}: {each.label.layer!r} ({operator}), {estimate}"
        yield f"  {_operation(task)}, tiles of {rows} row{'s' * (rows > 1)}"
        yield from (f"  reads  {where(view)}" for view in each.reads())
        yield f"  writes {where(each.result)}"
