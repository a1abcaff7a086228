"""Walks a block of MIL operations, and builds each one's nodes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ....hdl.errors import InputError
from ...network import Unsupported, Value
from ...network.operators import require
from ..model import Declaration
from .host import Graph, branch, loop
from .operations import listed
from .package import Package
from .reading import MAX_DEPTH, MAX_TURNS, BehindBlocker, Reading
from .tensors import declaration

__all__ = ["Reader"]


class Reader:
    def __init__(self, reading: Reading, package: Package) -> None:
        self._reading, self._package = reading, package
        self._b, self._states = reading.b, reading.states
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
            name = self._reading.prefix + (declared[0].name if declared else "")
            with self._b.source(name, operation.type):
                results = self._results(operation, declared)
            for index, output in enumerate(declared):
                self.values[output.name] = results[index] if results else self._stand_in(output)

    def _results(self, operation: Any, declared: list[Declaration]) -> list[Any] | None:
        try:
            results = self._lower(operation, self._operands(operation), declared)
        except BehindBlocker:
            return None
        results = list(results) if isinstance(results, list | tuple) else [results]
        require(len(results) == len(declared), f"it gives {len(results)} results")
        for result, (name, _, shape) in zip(results, declared, strict=True):
            if isinstance(result, Value):
                spread = "sparse" in operation.type  # whose non-zero values are spread out at once
                if not (spread or result.is_open):
                    _check_shape(result, shape)
                if result.name == self._reading.prefix + declared[0].name:
                    result.name = self._reading.prefix + name
        return results

    def _lower(self, operation: Any, operands: dict[str, Any], declared: list[Declaration]) -> Any:
        match operation.type, operands:
            case "const", {"val": constant}:
                return constant
            case "cond", {"pred": Value() as condition} if len(operation.blocks) == 2:
                return self._branch(condition, operation.blocks)
            case "while_loop", {"loop_vars": variables}:
                return self._loop(operation.blocks, listed(variables))
            case "upsample_nearest_neighbor" | "upsample_bilinear", _ if declared:
                sizes = (declared[0].shape or (None,))[-2:]
                operands |= {} if None in sizes else {"stated": np.array(sizes)}
            case "read_state", {"input": str(name)}:
                return self._states.read(name)
            case "write_state", {"input": str(name), "data": Value() as data}:
                self._states.write(name, data)
                return []
            case "slice_update", {"x": Value() as whole} if state := self._states.holding(whole):
                result = self._reading.lower("slice_update_in_place", operands)
                return self._states.advance(state, result)
        return self._reading.lower(operation.type, operands, [each.shape for each in declared])

    def _branch(self, condition: Value, blocks: Sequence[Any]) -> list[Any]:
        if (holds := self._reading.holds(condition)) is not None:
            return self._block(None, blocks[0 if holds else 1])
        require(not any(map(_changes_state, blocks)), "it changes a state, and depends on the data")
        return self._reading.chosen(condition, *(self._block(None, block) for block in blocks))

    def _loop(self, blocks: Sequence[Any], variables: list[Any]) -> list[Any]:
        """It is unrolled for as long as its condition is known. The host takes any more turns."""
        require(len(blocks) == 2 and len(blocks[0].outputs) == 1, "it is malformed")
        (test, body), reading = blocks, self._reading
        while (
            holds := reading.holds(*self._block(None, test, *variables))
        ) and reading.turns < MAX_TURNS:
            reading.turns += 1
            variables = self._block(None, body, *variables)
        if holds is False:
            return variables
        with reading.hosted() as g:
            tensors = loop(g, variables, *(partial(self._block, g, block) for block in blocks))
        why = f"it has more than {MAX_TURNS} turns" if holds else "its turns depend on the data"
        return g.finish(self._b, tensors, why)

    def _block(self, g: Graph | None, block: Any, *arguments: Any) -> list[Any]:
        """The block's results, as nodes of the network or else of the host's graph `g`."""
        require(self._depth < MAX_DEPTH, f"branches and loops nest more than {MAX_DEPTH} deep")
        require(len(block.inputs) == len(arguments), "its block takes other variables")
        self.values |= {each.name: x for each, x in zip(block.inputs, arguments, strict=True)}
        self._depth += 1
        try:
            self._translate(g, block) if g else self.read(block)
        finally:
            self._depth -= 1
        results = [self.value(name) for name in block.outputs]
        if any(result is None for result in results):
            raise BehindBlocker
        return results

    def _translate(self, g: Graph, block: Any) -> None:
        for operation in block.operations:
            operands = self._operands(operation)
            blocks = [partial(self._block, g, inner) for inner in operation.blocks]
            if operation.type.startswith("const"):
                results = listed(self._lower(operation, operands, []))
            elif operation.type == "cond":
                results = branch(g, operands["pred"], *blocks)
            elif operation.type == "while_loop":
                results = loop(g, listed(operands["loop_vars"]), *blocks)
            else:
                results = g.translate(operation.type, operands)
                for tensor, output in zip(results, operation.outputs, strict=True):
                    g.stating(tensor, declaration("", output.type).shape)
            self.values |= {out.name: y for out, y in zip(operation.outputs, results, strict=True)}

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
                raise BehindBlocker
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


def _changes_state(block: Any) -> bool:
    inner = (each for operation in block.operations for each in operation.blocks)
    return any(op.type == "write_state" for op in block.operations) or any(
        map(_changes_state, inner)
    )


def _check_shape(result: Value, declared: tuple[Any, ...] | None) -> None:
    """The file states every shape, so a misreading of an attribute cannot pass in silence."""
    if declared is None or (result.size == 1 and set(declared) <= {1, None}):
        return
    sizes = zip(declared, result.shape, strict=False)
    fits = len(declared) == result.rank and all(wanted in (None, size) for wanted, size in sizes)
    require(fits, f"its result has the shape {list(result.shape)}, not {list(declared)}")
