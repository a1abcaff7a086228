"""Cuts a network into segments, which the host and the chip run in turn.

    stage   0        1       2        3       4
            host ─► job 0 ─► host ─► job 1 ─► host

Each node takes the first stage of its side at which its operands are ready, which gives the fewest
jobs. Whatever passes from one stage to another is an array of the host's.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..formats.host import HostPlan, Port, Require, Steps
from ..network import Builder, Network, Node, Terminal, Value, rewrite
from ..network import operators as op
from .fused import Weighted
from .host_steps import StepWriter
from .sides import is_integer, operands_of

__all__ = ["ChipSegment", "Partition"]

_BYTE_TYPES = ("int8", "uint8")


class ChipSegment(NamedTuple):
    """One job's network, whose terminals have the host's names and the types that lie in DRAM.

    `values` maps what it computes or is given, in the whole network, to its own values.
    """

    network: Network
    values: Mapping[Value, Value]


class Partition:
    """The `chips` run in order, with the steps `between` them, and the `plan` around them all.

    States stay on the device only if there is one job, and the host touches none of them.
    Otherwise they are the zeros that they start as.
    """

    def __init__(self, network: Network, on_host: Collection[Value]) -> None:
        self._network, self._host = network, StepWriter(network)
        self._given = {terminal.value: terminal for terminal in network.inputs}
        self._stage: dict[Value, int] = defaultdict(int)
        self._nodes: dict[int, list[Node]] = defaultdict(list)
        self._order = {value: index for index, value in enumerate(self._given)}
        self._exported: set[Value] = set(network.stranded)
        self._assign(on_host)
        self._keeps_states = self._can_keep_states(on_host)
        if not self._keeps_states:
            for name, value, _ in network.states:
                zeros = np.broadcast_to(np.float16(0), value.shape)
                self._host.names[value] = self._host.operand(Value(name, value.shape, stored=zeros))
        self._casts: list[tuple[Value | str, str, str]] = []
        self._results = self._outputs_by_stage(on_host)

        host, jobs = self._host, (max([*self._nodes, *self._results], default=0) + 1) // 2
        for name, array in network.fixed.items():
            compiled = host.operand(Value(name, array.shape, array.dtype, array))
            host.add(Require(), [name, compiled], name)
        self.chips: list[ChipSegment] = []
        ahead: list[Steps] = []
        for stage in range(0, 2 * jobs, 2):
            host.run(self._nodes[stage])
            self.chips.append(self._chip(stage + 1, alone=jobs == 1))
            ahead.append(host.take())
        host.run(self._nodes[2 * jobs])
        if not jobs:
            ahead.append(host.take())
        for source, name, dtype in self._casts:
            held = host.operand(source) if isinstance(source, Value) else source
            host.add(op.Cast(dtype), [held], name, exact=True)

        self.between = tuple(ahead[1:])
        self.host_layers = [  # the names of those that each turn of the host works on
            list(dict.fromkeys(name for node in self._nodes[stage] for name, _ in node.origins))
            for stage in range(0, 2 * jobs + 1, 2)
        ]
        inputs, outputs = (
            tuple(Port(name, v.shape, dtype, v.is_open) for name, v, dtype in terminals)
            for terminals in (network.inputs, network.outputs)
        )
        read = {v for node in network.nodes if node.output in on_host for v in node.inputs}
        read |= {source for source, _, _ in self._casts if isinstance(source, Value)}
        exact = tuple(name for name, value, _ in network.inputs if value in read)
        self.plan = HostPlan(inputs, outputs, ahead[0], host.take(), host.constants, exact=exact)

    def _assign(self, on_host: Collection[Value]) -> None:
        for node in self._network.nodes:
            operands = operands_of(node)
            ready = max((self._stage[value] for value in operands), default=0)
            stage = ready + (ready % 2 == (node.output in on_host))
            self._stage[node.output] = stage
            self._nodes[stage].append(node)
            self._exported.update(value for value in operands if self._stage[value] != stage)
            places = [self._order[value] for value in operands if value in self._order]
            self._order[node.output] = min(places, default=len(self._given))

    def _can_keep_states(self, on_host: Collection[Value]) -> bool:
        states, nodes = self._network.states, self._network.nodes
        read = {value for node in nodes if node.output in on_host for value in node.inputs}
        one_job = max(self._nodes, default=0) < 3
        return one_job and not any(s.before in read or self._stage[s.after] > 1 for s in states)

    def _outputs_by_stage(self, on_host: Collection[Value]) -> dict[int, list[Terminal]]:
        """The tensors by which jobs deliver the network's outputs. The rest become `_casts`."""
        network, host = self._network, self._host
        results: dict[int, list[Terminal]] = defaultdict(list)
        if self._keeps_states and network.states:
            results[1] = []
        copies = 1 in self._nodes or 1 in results or not on_host  # inputs that are returned
        for name, value, dtype in dict.fromkeys(network.outputs):
            stored, stage = _stored_type(value), self._stage[value]
            if value in on_host or is_integer(value) or not value.size or not (stage or copies):
                self._casts.append((value, name, dtype))
            elif dtype == stored and name.isprintable() and name not in ("", *host.names.values()):
                results[stage or 1].append(Terminal(name, value, stored))
            else:
                results[stage or 1].append(Terminal(host.fresh(name, "chip"), value, stored))
                self._casts.append((results[stage or 1][-1].name, name, dtype))
        return results

    def _chip(self, stage: int, alone: bool) -> ChipSegment:
        host, nodes, results = self._host, self._nodes[stage], self._results[stage]
        states = self._network.states if self._keeps_states else []
        delivered = {terminal.value: terminal.name for terminal in results}
        made = dict.fromkeys(node.output for node in nodes)
        for value in made:
            if value in self._exported and value not in delivered:
                delivered[value] = host.fresh(value.name, "chip")
                results.append(Terminal(delivered[value], value, _stored_type(value)))
        resident, sent = {state.before for state in states}, dict[Value, Value]()

        def send(value: Value) -> Value:
            if value.is_constant or value in made or value in resident:
                return value
            return sent.setdefault(value, Value(value.name, value.shape))

        def rule(b: Builder, node: Node, operands: list[Value]) -> Value:
            pairs = zip(node.inputs, operands, strict=True)
            operands = [new if old in made else send(old) for old, new in pairs]
            if isinstance(node.operator, op.Update) and node.inputs[2:]:  # the host moves a BAR
                operands[2] = Value(host.operand(node.inputs[2]), node.inputs[2].shape)
            return b.apply(node.operator, *operands)

        part = Network(
            outputs=[terminal._replace(value=send(terminal.value)) for terminal in results],
            states=[state._replace(after=send(state.after)) for state in states],
            nodes=nodes,
        )
        chip, new = rewrite(part, rule)
        read = chip.readers()
        wanted = [value for value, copy in sent.items() if read[copy]]
        # A driver binds by position, so an input keeps its place even if nothing reads it.
        wanted += [v for v in self._unread_inputs() if alone and not read[send(v)]]
        wanted.sort(key=lambda value: self._order.get(value, len(self._given)))
        inputs = [Terminal(self._port(v), sent[v], self._sent_type(v)) for v in wanted]
        for value in made.keys() & delivered.keys():
            host.receive(value, delivered[value])
        return ChipSegment(replace(chip, inputs=inputs), {**new, **{v: sent[v] for v in wanted}})

    def _unread_inputs(self) -> list[Value]:
        read, fixed = self._network.readers(), self._network.fixed
        return [v for v, t in self._given.items() if not read[v] and v.size and t.name not in fixed]

    def _port(self, value: Value) -> str:
        name = self._host.port(value)
        return self._host.add(op.Cast("float16"), [name], name) if is_integer(value) else name

    def _sent_type(self, value: Value) -> str:
        terminal = self._given.get(value)
        raw = terminal and value.dtype == op.FLOAT and terminal.dtype in _BYTE_TYPES
        return terminal.dtype if terminal and raw else "float16"


def _stored_type(value: Value) -> str:
    operator = value.node and value.node.operator
    return operator.dtype if isinstance(operator, Weighted) else "float16"
