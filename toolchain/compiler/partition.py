"""Divides a network between the host and the chip.

The host takes what FP16 cannot do: work on integers, and the lookups, casts and comparisons that
read them. It also takes the angles that stem from integer positions, up to their sine or cosine.
Its steps come before the job, or after it if they read a result of the chip.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from ..formats.host import HOST_OPERATIONS, HostPlan, HostStep, Port, Require
from ..network import Builder, Network, Node, Terminal, Unsupported, Value, rewrite
from ..network import operators as op
from ..network.folding import distinct
from ..network.weights import Weights
from .fused import Weighted

__all__ = ["partition"]

_NAME_LENGTH = 64
_BYTE_TYPES = ("int8", "uint8")


def _is_integer(value: Value) -> bool:
    return value.dtype.kind in "iu"


def _assign(network: Network) -> tuple[set[Value], set[Value]]:
    """The results that the host computes before the job, and those that it computes after."""
    given = {terminal.value for terminal in network.inputs}
    moved = {value for value in given if value.dtype == op.FLOAT}  # inputs, at most rearranged
    clerical = given - moved  # stems from integers and booleans alone, and from no table
    before: set[Value] = set()
    after: set[Value] = set()
    for node in network.nodes:
        operator, result = node.operator, node.output
        operands = {value for value in node.inputs if not value.is_constant}
        clerical |= {value for value in operands if _is_integer(value) and not value.node}
        known = all(v in clerical or v in moved or v in before for v in operands)
        if type(operator) not in HOST_OPERATIONS.values():
            continue
        looks_up = isinstance(operator, op.Gather) and result.dtype == op.FLOAT
        if operands and operands <= clerical and not looks_up:
            clerical.add(result)
        elif operator.moves and operands and operands <= moved:
            moved.add(result)
        match operator:
            case op.ArgMax():
                (before if result in clerical else after).add(result)
            case op.Unary("sin" | "cos") if result in clerical:
                before.add(result)
            case op.Unary("is_nan" | "is_inf") if known:  # the chip has no NaN
                before.add(result)
            case op.Cast() if _is_integer(result) and operands <= moved:
                clerical.add(result)
                before.add(result)
            case _ if _needs_host(node, operands, before, after):
                (before if known else after).add(result)
    offsets = (v for n in network.nodes if isinstance(n.operator, op.Update) for v in n.inputs[2:])
    before |= {value for value in offsets if value in clerical and value.node}
    for node in reversed(network.nodes):
        if node.output in before:
            before |= {value for value in node.inputs if value.node}
    return before, after


def _needs_host(node: Node, operands: set[Value], before: set[Value], after: set[Value]) -> bool:
    held = [_is_integer(value) or value in before or value in after for value in operands]
    if _is_integer(node.output) or (node.output.dtype == op.BOOL and held and all(held)):
        return True
    if isinstance(node.operator, op.Cast | op.Gather) and any(map(_is_integer, operands)):
        return True
    return node.operator.moves and bool(operands & after)


class _Steps:
    """The host's steps, with a name for each array."""

    def __init__(self, network: Network) -> None:
        self.names = {terminal.value: terminal.name for terminal in network.inputs}
        self.constants: dict[str, np.ndarray] = {}
        self.steps: list[HostStep] = []
        self._taken = {terminal.name for terminal in (*network.inputs, *network.outputs)}
        self._counts: dict[str, int] = {}

    def fresh(self, name: str, role: str) -> str:
        stem = "".join(filter(str.isprintable, name[:_NAME_LENGTH])) + f"@{role}"
        while (fresh := f"{stem}{self._counts.get(stem, '')}") in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
        self._taken.add(fresh)
        return fresh

    def name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = name = self.fresh(value.name, "constant")
            if isinstance(value.stored, Weights):
                self.constants[name] = value.data.astype(np.float16)
            elif value.is_constant and (held := distinct(value.data)).size < value.size:
                self.constants[name] = held
                self.names[value] = self.add(op.Expand(value.shape), [name], value.name)
            elif value.is_constant:
                self.constants[name] = value.data
        return self.names[value]

    def add(self, operator: op.Operator, inputs: list[str], name: str, exact: bool = False) -> str:
        """A step whose result has the `exact` name, or a new one like it."""
        operation = type(operator).__name__.lower()
        output = name if exact else self.fresh(name, operation)
        options = json.loads(json.dumps(asdict(operator)))  # type: ignore[call-overload]
        self.steps.append(HostStep(operation, tuple(inputs), output, options))
        return output

    def run(self, nodes: list[Node]) -> None:
        for node in nodes:
            inputs = [self.name(value) for value in node.inputs]
            self.names[node.output] = self.add(node.operator, inputs, node.output.name)

    def port(self, value: Value) -> str:
        """The name by which a tensor in DRAM finds `value`."""
        name = self.name(value)
        plain = name and name.isprintable()
        return name if plain else self.add(op.Reshape(value.shape), [name], name)

    def take(self) -> tuple[HostStep, ...]:
        steps, self.steps = self.steps, []
        return tuple(steps)


def partition(network: Network) -> tuple[HostPlan, Network, Mapping[Value, Value]]:
    """The host's plan, the chip's network, and what has become of each result in that.

    The chip's terminals are named for the host's arrays, and have the types that lie in DRAM.
    """
    before, after = _assign(network)
    late = [node for node in network.nodes if node.output in after]
    host = _Steps(network)
    for name, array in network.fixed.items():
        compiled = host.name(Value(name, array.shape, array.dtype, array))
        host.add(Require(), [name, compiled], name)
    host.run([node for node in network.nodes if node.output in before])

    def stays_on_host(value: Value) -> bool:
        return value in after or _is_integer(value) or not value.size

    fetched = {
        value: host.fresh(value.name, "chip")
        for node in late
        for value in node.inputs
        if not (stays_on_host(value) or value.is_constant)
        and (value.node or isinstance(node.operator, op.ArgMax))
        and (value not in before or isinstance(node.operator, op.ArgMax))
    }
    results: list[Terminal] = []
    casts: list[tuple[Value | str, str, str]] = []
    for name, value, dtype in dict.fromkeys(network.outputs):
        stored = _stored_type(value)
        if stays_on_host(value):
            casts.append((value, name, dtype))
        elif dtype == stored and name.isprintable() and name not in ("", *host.names.values()):
            results.append(Terminal(name, value, stored))
        else:
            results.append(Terminal(host.fresh(name, "chip"), value, stored))
            casts.append((results[-1].name, name, dtype))
    results += [Terminal(name, value, "float16") for value, name in fetched.items()]
    chip, new = _for_chip(replace(network, outputs=results), before, after, host)

    early = host.take()
    for value, name in fetched.items():
        host.names[value] = host.add(op.Reshape(value.shape), [name], value.name)
    host.run(late)
    for source, name, dtype in casts:
        held = host.name(source) if isinstance(source, Value) else source
        host.add(op.Cast(dtype), [held], name, exact=True)
    inputs, outputs = (
        tuple(Port(name, value.shape, dtype) for name, value, dtype in terminals)
        for terminals in (network.inputs, network.outputs)
    )
    return HostPlan(inputs, outputs, early, host.take(), host.constants), chip, new


def _stored_type(value: Value) -> str:
    operator = value.node and value.node.operator
    return operator.dtype if isinstance(operator, Weighted) else "float16"


def _for_chip(
    network: Network, before: set[Value], after: set[Value], host: _Steps
) -> tuple[Network, Mapping[Value, Value]]:
    """`network` with an input in place of each result that the host computes."""
    given = {terminal.value: terminal for terminal in network.inputs}
    sent = {value: Value(value.name, value.shape) for value in given if value.dtype != op.FLOAT}

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        if node.output in before or node.output in after:
            return sent.setdefault(node.output, Value(node.output.name, node.output.shape))
        for value in after.intersection(node.inputs):
            raise Unsupported(f"it reads {value.name!r}, which the host computes after the job")
        if _is_integer(node.output):
            reason = f"it computes in {node.output.dtype}, and the chip in FP16"
            raise Unsupported(reason, m1_lacks=True)
        operands = [sent.get(value, value) for value in operands]
        if isinstance(node.operator, op.Update) and node.inputs[2:]:
            operands[2] = Value(host.name(node.inputs[2]), node.inputs[2].shape)
        return b.apply(node.operator, *operands)

    chip, new = rewrite(network, rule)
    chip.outputs = [o._replace(value=sent.get(o.value, o.value)) for o in chip.outputs]
    read, chip.inputs = chip.readers(), []
    for value in dict.fromkeys([*given, *sent]):
        copy, terminal = sent.get(value, value), given.get(value)
        # A driver binds by position, so an input keeps its place even if nothing reads it.
        placed = terminal and not _is_integer(value) and terminal.name not in network.fixed
        if read[copy] or (placed and value.size):
            raw = terminal and value.dtype == op.FLOAT and terminal.dtype in _BYTE_TYPES
            dtype = terminal.dtype if terminal and raw else "float16"
            chip.inputs.append(Terminal(host.port(value), copy, dtype))
    return chip, new
