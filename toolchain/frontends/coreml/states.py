"""Core ML's states. They are changed in place, unless older contents are still needed then."""

from collections.abc import Collection, Sequence

from ...network import Builder, Network, Value
from ...network.operators import Update, require

__all__ = ["States"]


class States:
    """The function works on a copy of each state in `copied`, and writes all of it back."""

    def __init__(self, b: Builder, copied: Collection[str]) -> None:
        self._b, self._copied = b, copied
        self._memory: dict[str, Value] = {}  # the latest version of what the device holds
        self._written: dict[str, Value] = {}  # what `read_state` gives

    def declare(self, name: str, shape: Sequence[int]) -> None:
        state = self._memory[name] = self._b.state(name, shape)
        copy = name in self._copied  # movement would make a view, and so it takes arithmetic
        self._written[name] = self._b.binary("max", state, state) if copy else state

    def read(self, name: str) -> Value:
        return self._written[name]

    def holding(self, value: Value) -> str | None:
        """The state whose memory holds `value` now."""
        return next((name for name, held in self._memory.items() if held is value), None)

    def advance(self, name: str, updated: Value) -> Value:
        self._memory[name] = updated
        return updated

    def write(self, name: str, value: Value) -> None:
        memory = self._memory[name]
        require(value.shape == memory.shape, f"it changes the shape of {name!r}")
        if value is not memory:
            memory = self.advance(name, self._b.update(memory, value, [0] * value.rank))
        self._b.write_state(name, memory)
        self._written[name] = value if name in self._copied else memory

    def unsafe(self, network: Network) -> set[str]:
        """The states with an update that is not to last, or whose older contents outlive one."""
        versions = {state.before: state.name for state in network.states}
        views = {value: {value} for value in versions}  # the versions that a value may lie in
        stale: set[Value] = set()
        unsafe: set[str] = set()
        for node in network.nodes:
            seen = {version for operand in node.inputs for version in views.get(operand, ())}
            unsafe |= {versions[version] for version in seen & stale}
            if isinstance(node.operator, Update) and (old := node.inputs[0]) in versions:
                versions[node.output], views[node.output] = versions[old], {node.output}
                stale.add(old)
            elif node.operator.moves:
                views[node.output] = seen
        left = {version for result in network.results() for version in views.get(result, ())}
        return unsafe | {versions[version] for version in left & stale}
