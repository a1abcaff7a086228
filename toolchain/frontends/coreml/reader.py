"""Walks a block of MIL operations, and builds each one's nodes."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ....hdl.errors import InputError
from ...network import Builder, Network, Unsupported, Value
from ...network.operators import require
from ..model import Declaration
from .operations import NotConstant, known, lower
from .package import Package
from .states import States
from .tensors import declaration

__all__ = ["ReadAgain", "Reader", "Retry"]

_MAX_DEPTH = 32


@dataclass
class Retry:
    """What earlier readings of the function have found out."""

    fixed: set[str] = field(default_factory=set)  # inputs that are needed at compile time
    copied: set[str] = field(default_factory=set)  # states that cannot be changed in place


class ReadAgain(Exception):
    """`Retry` has grown, and what was built so far is of no use."""


class _BehindBlocker(Exception):
    """An operand stems from a refused operation, and not even its shape is known."""


class Reader:
    """`sampled` names the inputs whose values are at hand, should an operation need them."""

    def __init__(
        self, b: Builder, package: Package, sampled: Collection[str], retry: Retry
    ) -> None:
        self._b, self._package, self._sampled, self._retry = b, package, sampled, retry
        self._states = States(b, retry.copied)
        self._depth = 0
        self.values: dict[str, Any] = {}  # a Value, an array of strings, or None behind a blocker

    def declare_state(self, state: Declaration) -> None:
        shape = [size for size in state.shape or () if isinstance(size, int)]
        if state.shape is None or len(shape) < len(state.shape):
            raise InputError(f"the state {state.name!r} has no fixed shape")
        with self._b.source(state.name, "state"):
            self.values[state.name] = None
            self._states.declare(state.name, shape)
            self.values[state.name] = state.name

    def value(self, name: str) -> Any:
        if name not in self.values:
            raise InputError(f"{name!r} is used before any operation gives it")
        return self.values[name]

    def read(self, block: Any) -> None:
        for operation in block.operations:
            if operation.type == "classify":
                continue
            declared = [declaration(output.name, output.type) for output in operation.outputs]
            results = None
            with self._b.source(declared[0].name if declared else "", operation.type):
                results = self._results(operation, declared)
            for index, output in enumerate(declared):
                self.values[output.name] = results[index] if results else self._stand_in(output)

    def finish(self) -> Network:
        network = self._b.finish()
        if unsafe := self._states.unsafe(network) - self._retry.copied:
            self._retry.copied |= unsafe
            raise ReadAgain
        return network

    def _results(self, operation: Any, declared: list[Declaration]) -> list[Any] | None:
        try:
            results = self._lower(operation, self._operands(operation))
        except _BehindBlocker:
            return None
        except NotConstant as error:
            self._fix_inputs_of(error.value)
            raise
        results = list(results) if isinstance(results, list | tuple) else [results]
        require(len(results) == len(declared), f"it gives {len(results)} results")
        for result, (name, _, shape) in zip(results, declared, strict=True):
            if isinstance(result, Value):
                if "sparse" not in operation.type:  # whose non-zero values are spread out at once
                    _check_shape(result, shape)
                if result.name == declared[0].name:
                    result.name = name
        return results

    def _lower(self, operation: Any, operands: dict[str, Any]) -> Any:
        match operation.type, operands:
            case "const", {"val": constant}:
                return constant
            case "cond", {"pred": Value() as condition} if len(operation.blocks) == 2:
                return self._branch(operation.blocks[0 if known(condition).all() else 1])
            case "read_state", {"input": str(name)}:
                return self._states.read(name)
            case "write_state", {"input": str(name), "data": Value() as data}:
                self._states.write(name, data)
                return []
            case "slice_update", {"x": Value() as whole} if state := self._states.holding(whole):
                result = lower(self._b, "slice_update_in_place", operands)
                return self._states.advance(state, result)
        return lower(self._b, operation.type, operands)

    def _branch(self, block: Any) -> list[Any]:
        require(self._depth < _MAX_DEPTH, f"conditions nest more than {_MAX_DEPTH} deep")
        self._depth += 1
        self.read(block)
        self._depth -= 1
        return [self.value(name) for name in block.outputs]

    def _operands(self, operation: Any) -> dict[str, Any]:
        """Before iOS 18, compressed weights have their operands as attributes."""
        operands = {
            name: self._constant(value)
            for name, value in operation.attributes.items()
            if name != "name" and operation.type.startswith("const")
        }
        for name, argument in operation.inputs.items():
            values = [
                self.value(bound.name) if bound.HasField("name") else self._constant(bound.value)
                for bound in argument.arguments
            ]
            if any(value is None for value in values):
                raise _BehindBlocker
            operands[name] = values[0] if len(values) == 1 else values
        return operands

    def _constant(self, value: Any) -> Any:
        require(declaration("", value.type).dtype is not None, "its type is not supported")
        array = self._package.constant(value)
        return array if array.dtype.kind == "U" else self._b.constant(array)

    def _stand_in(self, output: Declaration) -> Value | None:
        shape = [size for size in output.shape or () if isinstance(size, int)]
        if output.dtype is None or output.shape is None or len(shape) < len(output.shape):
            return None
        try:
            return self._b.unknown(shape, output.dtype)
        except Unsupported:
            return None

    def _fix_inputs_of(self, value: Value) -> None:
        """Starts again with `value` a constant, if it follows from integer inputs alone."""
        roots, pending = {value}, [value]
        while pending:
            if node := pending.pop().node:
                pending += [operand for operand in node.inputs if operand not in roots]
                roots.update(node.inputs)
        roots = {root for root in roots if not root.node and not root.is_constant}
        inputs = {i.name for i in self._b.network.inputs if i.value in roots}
        integers = all(root.dtype.kind != "f" or root.size == 1 for root in roots)
        if len(inputs) == len(roots) and integers:
            if missing := sorted(inputs - set(self._sampled)):
                raise Unsupported(f"it needs the value of input {missing[0]!r} at compile time")
            if inputs - self._retry.fixed:
                self._retry.fixed |= inputs
                raise ReadAgain


def _check_shape(result: Value, declared: tuple[Any, ...] | None) -> None:
    """The file states every shape, so a misreading of an attribute cannot pass in silence."""
    if declared is None or (result.size == 1 and set(declared) <= {1, None}):
        return
    sizes = zip(declared, result.shape, strict=False)
    fits = len(declared) == result.rank and all(wanted in (None, size) for wanted, size in sizes)
    require(fits, f"its result has the shape {list(result.shape)}, not {list(declared)}")
