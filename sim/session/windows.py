"""Finds an exporter's past and present pairs in a network, and makes a state of each.

    past ──┐                                       ┌────────── state ──────────┐
           ├─ Concat ─► present      becomes       │ masked │ the past │  new  │ ◄─ Update
    new ───┘                                       └───────────────────────────┘

The state is a window that ends at the latest token, as if the cache were padded on the left. Its
BAR moves on between jobs, so the program always writes the same rows, and nothing is copied.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...toolchain.network import Builder, Network, Value
from ...toolchain.network.operators import Concat

__all__ = ["Pair", "find_pairs", "with_windows"]


class Pair(NamedTuple):
    past: str
    present: str  # some exporters return only the new tokens there
    axis: int  # counts the tokens


def find_pairs(network: Network) -> list[Pair]:
    """The inputs to which the network appends, and whose continuation it returns."""
    inputs = {value: name for name, value, _ in network.inputs if value.dtype.kind == "f"}
    outputs = {value: name for name, value, _ in network.outputs}
    pairs = {}
    for node in network.nodes:
        if isinstance(node.operator, Concat) and len(node.inputs) == 2 and node.output.rank > 1:
            past, new = node.inputs
            if past in inputs and (present := outputs.get(node.output) or outputs.get(new)):
                pairs[past] = Pair(inputs[past], present, node.operator.axis)
    return list(pairs.values())


def with_windows(network: Network, pairs: Sequence[Pair], capacity: int, tokens: int) -> Network:
    """The network without the pairs' ports. Each state has its axis of tokens last but one."""
    ports = {name: value for name, value, _ in network.inputs}
    results = {name: value for name, value, _ in network.outputs}
    pasts, presents = {ports[pair.past]: pair for pair in pairs}, {pair.present for pair in pairs}
    b, new, states = Builder(), dict[Value, Value](), dict[Pair, Value]()
    inputs = [port for port in network.inputs if port.value not in pasts]
    b.network = replace(network, inputs=inputs, outputs=[], nodes=[], states=[])
    first = capacity - tokens

    def rows(pair: Pair, state: Value, stop: int | None) -> Value:
        start = first - ports[pair.past].shape[pair.axis]
        return b.move_axis(b.slice(state, -2, start, stop), -2, pair.axis)

    def append(pair: Pair, part: Value) -> Value:
        state, part = states.pop(pair), b.move_axis(part, pair.axis, -2)
        updated = b.update(state, part, [*[0] * (state.rank - 2), first, 0])
        b.write_state(pair.past, updated)
        return rows(pair, updated, None)

    for past, pair in pasts.items():
        sizes = [size for axis, size in enumerate(past.shape) if axis != pair.axis]
        states[pair] = b.state(pair.past, (*sizes[:-1], capacity, sizes[-1]))
        new[past] = rows(pair, states[pair], first)
    for node in network.nodes:
        operands, appended = [new.get(v, v) for v in node.inputs], pasts.get(node.inputs[0])
        with b.source(*node.origins[0]):
            if appended in states and node.operator == Concat(appended.axis):
                result = append(appended, operands[1])
            else:
                result = b.apply(node.operator, *operands)
            new[node.output], result.name = result, node.output.name
    for pair in list(states):  # there is nothing to join to an empty past
        with b.source(pair.present, "Concat"):
            append(pair, new.get(results[pair.present], results[pair.present]))
    for name, value, dtype in network.outputs:
        if name not in presents:
            b.output(name, new.get(value, value), dtype)
    return b.finish()
