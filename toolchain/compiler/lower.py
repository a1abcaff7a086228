"""Turns each node into tasks, and gives the inputs, outputs and states buffers of their own."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...hdl.config import Config
from ..network import Blocker, Network, Node, Origin, State, Terminal, Unsupported, Value, Weights
from ..network import operators as op
from .layouts import Preference
from .lowering import lower_operator
from .lowering.movement import overwritten, window
from .moves import Moves, Tensor
from .schedule import Label, Offset, Schedule
from .views import Buffer, View

__all__ = ["lower"]


class _Lowering(Moves):
    """The parts of a `Schedule`, as they grow."""

    def __init__(self, network: Network, config: Config) -> None:
        super().__init__(config)
        self.inputs = {name: _port(value, dtype) for name, value, dtype in network.inputs}
        self.states = {name: _port(value) for name, value, _ in network.states}
        self.outputs: dict[str, View] = {}
        self.offsets: list[Offset] = []
        self.views = {value: self.inputs[name] for name, value, _ in network.inputs}
        self.views |= {value: self.states[name] for name, value, _ in network.states}
        self._blockers = network.blockers
        self._unread = network.readers()
        self._state_views = {view.buffer: view for view in self.states.values()}
        self._in_state: dict[Buffer, list[Value]] = {
            self.states[name].buffer: [value] for name, value, _ in network.states
        }
        self._transposers: dict[Value, Origin] = {}

    @contextmanager
    def lowering(self, node: Node | None, origin: Origin, *operands: Value) -> Iterator[None]:
        """Labels the tasks, and makes a blocker of a refusal."""
        self.label = Label(node, *origin)
        asked = next((self._transposers[v] for v in operands if v in self._transposers), None)
        name = asked.name if asked else f"{origin.name}/transpose"
        self.transpose_label = Label(node, name, "Transpose")
        try:
            yield
        except Unsupported as error:
            self._blockers.append(Blocker.of(origin, error))

    def tensor(self, value: Value) -> Tensor:
        if isinstance(value.stored, Weights):
            self.note(f"{value.stored.form} weights are expanded to FP16, as no core streams them")
        if not value.is_constant and value not in self.views:
            self.views[value] = View.row_major(value.shape)  # its node was refused
        return value.data if value.is_constant else self.views[value]

    def run(self, node: Node) -> None:
        operator, operands = node.operator, [self.tensor(value) for value in node.inputs]
        for value in node.inputs:
            op.require(value.size, f"{value.name!r}, of shape {list(value.shape)}, is empty")
        self._unread.subtract(set(node.inputs))
        if isinstance(operator, op.Update):
            result = self._update(operator, node, *operands[:2])
        else:
            result = lower_operator(operator, self, *operands)
        self.views[node.output] = result
        if result.buffer in self._in_state:
            self._in_state[result.buffer].append(node.output)
        if isinstance(operator, op.Transpose):
            self._transposers[node.output] = node.origins[0]
        elif operator.moves and node.inputs[0] in self._transposers:
            self._transposers[node.output] = self._transposers[node.inputs[0]]

    def deliver(self, output: Terminal) -> None:
        """An output needs a whole row-major buffer of its own, which some task has written."""
        tensor, port = self.tensor(output.value), _port(output.value, output.dtype)
        view = tensor if isinstance(tensor, View) else None
        if view and view.is_whole and view.lies_like(port) and _is_free(view.buffer, port):
            view.buffer.fixed, port = True, view
        else:
            self.fill(tensor, port)
        self.outputs[output.name] = port

    def store(self, state: State) -> None:
        """Writes a state back, unless it has been updated in place."""
        view, tensor = self.states[state.name], self.tensor(state.after)
        if not (
            isinstance(tensor, View) and tensor.buffer is view.buffer and tensor.lies_like(view)
        ):
            self._vacate(view.buffer)
            self.copy(self.tensor(state.after), view)
        self._unread[state.after] -= 1

    def _update(self, update: op.Update, node: Node, whole: Tensor, part: Tensor) -> View:
        state = self._state_views.get(whole.buffer) if isinstance(whole, View) else None
        if state and isinstance(whole, View) and whole.lies_like(state):
            target, axis = window(state, update.start, part.shape), update.axis
            if target.aligned and axis != len(state.shape) - 1:
                if isinstance(part, View) and part.buffer is state.buffer:
                    part = self.compact(part, part.inner)
                self._vacate(state.buffer)
                if axis is not None:
                    moved = Buffer(state.buffer.shape, fixed=True, within=(state.buffer, 0))
                    limit = state.shape[axis] - update.start[axis] - part.shape[axis]
                    self.offsets.append(
                        Offset(moved, node.inputs[2].name, state.strides[axis], limit)
                    )
                    target = View(moved, target.shape, target.strides, target.offset)
                self.copy(part, target)
                return state
        op.require(update.axis is None, "a run-time offset needs a state, and whole rows of it")
        return overwritten(self, self.view(whole), part, update.start)

    def _vacate(self, state: Buffer) -> None:
        """Copies out what is still to be read of a state that is about to change."""
        for value in self._in_state[state]:
            if self._unread[value]:
                self.views[value] = self.compact(self.views[value], self.views[value].inner)
        self._in_state[state] = []
        self.copies = {key: copy for key, copy in self.copies.items() if key[0].buffer is not state}
        self.joins.clear()


def _is_free(buffer: Buffer, port: View) -> bool:
    taken = buffer.fixed or buffer.within or buffer.coefficients
    return not taken and buffer.dtype == port.buffer.dtype


def _port(value: Value, dtype: str = "float16") -> View:
    view = View.row_major(value.shape, dtype)
    view.buffer.fixed = True
    return view


def lower(network: Network, preference: Preference, config: Config) -> Schedule:
    """What cannot be lowered joins the network's blockers, and what is worth saying its notes."""
    lowered = _Lowering(network, config)
    for node in network.nodes:
        lowered.preference = preference(node.output)
        with lowered.lowering(node, node.origins[0], *node.inputs):
            lowered.run(node)
    for output in network.outputs:
        with lowered.lowering(None, Origin(output.value.name, "output"), output.value):
            lowered.deliver(output)
    for state in network.states:
        with lowered.lowering(None, Origin(state.name, "state"), state.after):
            lowered.store(state)
    if not (lowered.tasks or network.blockers):
        network.blockers.append(Blocker("output", "all", "nothing is left for the chip to compute"))
    network.notes += lowered.notes
    ports = lowered.inputs, lowered.outputs, lowered.states
    return Schedule(config, lowered.tasks, *ports, lowered.offsets, lowered.views)
