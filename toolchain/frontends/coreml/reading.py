"""One attempt to build a model's network, which all the stages of a pipeline share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...network import Builder, Network, Unsupported, Value
from .operations import NotConstant, known, lower
from .states import States

__all__ = ["MAX_DEPTH", "MAX_TURNS", "BehindBlocker", "ReadAgain", "Reading", "Retry"]

MAX_DEPTH = 32  # of branches, loops and pipelines within each other
MAX_TURNS = 4096  # of all the loops that are unrolled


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

    def lower(self, operation: str, operands: Mapping[str, Any]) -> Any:
        """The result of a MIL operation, or a list of them."""
        try:
            return lower(self.b, operation, operands)
        except NotConstant as error:
            self._fix_inputs_of(error.value)
            raise

    def holds(self, condition: Value) -> bool:
        if not condition.is_constant:
            self._fix_inputs_of(condition)
        return bool(known(condition).all())

    def finish(self) -> Network:
        network = self.b.finish()
        if unsafe := self.states.unsafe(network) - self._retry.copied:
            self._retry.copied |= unsafe
            raise ReadAgain
        return network

    def _fix_inputs_of(self, value: Value) -> None:
        """Starts again with `value` a constant, if it follows from integer inputs alone."""
        roots, pending = {value}, [value]
        while pending:
            if node := pending.pop().node:
                pending += [operand for operand in node.inputs if operand not in roots]
                roots.update(node.inputs)
        roots = {root for root in roots if not root.node and not root.is_constant}
        inputs = {i.name for i in self.b.network.inputs if i.value in roots}
        integers = all(root.dtype.kind != "f" or root.size == 1 for root in roots)
        if len(inputs) == len(roots) and integers:
            if missing := sorted(inputs - set(self._sampled)):
                raise Unsupported(f"it needs the value of input {missing[0]!r} at compile time")
            if inputs - self._retry.fixed:
                self._retry.fixed |= inputs
                raise ReadAgain
