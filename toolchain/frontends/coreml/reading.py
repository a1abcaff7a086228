"""One attempt to build a model's network, which all the stages of a pipeline share."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ...network import Builder, Network, Unsupported, Value
from .host import ON_HOST, Graph, Shape, branch
from .operations import ON_CHIP, NotConstant, listed, well_formed
from .states import States

__all__ = ["MAX_DEPTH", "MAX_TURNS", "BehindBlocker", "ReadAgain", "Reading", "Retry"]

MAX_DEPTH = 32  # of branches, loops and pipelines within each other
MAX_TURNS = 4096  # of all the loops that are unrolled

_WHY_ON_THE_HOST = {
    "the chip has no sampler": "affine crop_resize resample",
    "the chip does not sort": "argsort topk",
    "the chip draws no random numbers": (
        "random_bernoulli random_categorical random_normal random_uniform"
    ),
    "which boxes are left depends on the data": "non_maximum_suppression",
    "its shape depends on the data": "non_zero",
    "the chip cannot move elements to computed places": "reverse_sequence scatter_along_axis",
    "each of its steps waits for the one before": "gru lstm rnn",
}
_REASONS = {name: why for why, names in _WHY_ON_THE_HOST.items() for name in names.split()}


@dataclass
class Retry:
    """What earlier readings of the model have found out."""

    fixed: set[str] = field(default_factory=set)  # inputs that are needed at compile time
    copied: set[str] = field(default_factory=set)  # states that cannot be changed in place


class ReadAgain(Exception):
    """`Retry` has grown, and what was built so far is of no use."""


class BehindBlocker(Exception):
    """An operand stems from a refused operation, and not even its shape is known."""


class Reading:
    """`sampled` names the inputs whose values are at hand, should an operation need them."""

    def __init__(self, b: Builder, sampled: Collection[str], retry: Retry) -> None:
        self.b, self._sampled, self._retry = b, sampled, retry
        self.states = States(b, retry.copied)
        self.prefix = ""  # of the layers' names, in a pipeline
        self.turns = 0
        self._outlines: dict[Value, Shape] = {}

    def lower(
        self, operation: str, operands: Mapping[str, Any], stated: Sequence[Shape | None] = ()
    ) -> Any:
        """The result of a MIL operation, or a list of them. A file may have `stated` their shapes.

        The host runs an operation that the network's own operators cannot express.
        """
        try:
            return self._on_chip(operation, operands)
        except Unsupported as reason:
            if operation not in ON_HOST:
                raise
            why = _REASONS.get(operation, str(reason))
        with self.hosted() as g:
            tensors = g.translate(operation, operands)
        for tensor, shape in zip(tensors, stated, strict=False):
            g.stating(tensor, shape)
        results = g.finish(self.b, tensors, why)
        return results if len(results) > 1 or operation == "split" else results[0]

    @contextmanager
    def hosted(self) -> Iterator[Graph]:
        with well_formed():
            yield Graph(self._outlines)

    def holds(self, condition: Value) -> bool | None:
        """None if only a run can tell."""
        if condition.is_constant:
            return bool(condition.data.all())
        self._fix_inputs_of(condition)
        return None

    def chosen(
        self, condition: Value, taken: Sequence[Value], other: Sequence[Value]
    ) -> list[Value]:
        """The results of one of two branches, both of which have been computed."""
        with self.hosted() as g:
            tensors = branch(g, condition, lambda: taken, lambda: other)
        return g.finish(self.b, tensors, "its condition depends on the data, so both branches run")

    def _on_chip(self, operation: str, operands: Mapping[str, Any]) -> Any:
        values = (x for given in operands.values() for x in listed(given) if isinstance(x, Value))
        if any(x.is_open for x in values):
            raise Unsupported("the shape of an operand depends on the data")
        try:
            return ON_CHIP.lower(self.b, operation, operands)
        except NotConstant as error:
            self._fix_inputs_of(error.value)
            raise

    def finish(self) -> Network:
        network = self.b.finish()
        if unsafe := self.states.unsafe(network) - self._retry.copied:
            self._retry.copied |= unsafe
            raise ReadAgain
        return network

    def _fix_inputs_of(self, value: Value) -> None:
        """Starts again with `value` a constant, if it follows from samples of integers alone."""
        roots, pending = {value}, [value]
        while pending:
            if node := pending.pop().node:
                if node.operator.opaque:
                    return
                pending += [operand for operand in node.inputs if operand not in roots]
                roots.update(node.inputs)
        roots = {root for root in roots if not root.node and not root.is_constant}
        inputs = {i.name for i in self.b.network.inputs if i.value in roots}
        integers = all(root.dtype.kind != "f" or root.size == 1 for root in roots)
        if (
            len(inputs) == len(roots)
            and integers
            and inputs <= set(self._sampled)
            and inputs - self._retry.fixed
        ):
            self._retry.fixed |= inputs
            raise ReadAgain
