"""What an operator's converter is given, and the table of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...network import Builder, Node, Operand, Unsupported, Value, evaluate
from ...network.builder import MAX_RANK

__all__ = ["CONVERTERS", "BehindRefusal", "Call", "Coded", "Context", "converts"]

# A converter takes a `Call`, then a value for each input (None if absent), then the attributes by
# name. So an attribute that a later opset turned into an input needs no code: see `Call.array`.
# It returns the outputs, or None to have onnx's own definition of the operator expanded instead.
Converter = Callable[..., Operand | Sequence[Operand | None] | None]
AnyConverter = TypeVar("AnyConverter", bound=Converter)

CONVERTERS: dict[tuple[str, str], Converter] = {}  # by domain and operator


def converts(operators: str, domain: str = "") -> Callable[[AnyConverter], AnyConverter]:
    def register(converter: AnyConverter) -> AnyConverter:
        CONVERTERS.update({(domain, name): converter for name in operators.split()})
        return converter

    return register


class BehindRefusal(Exception):
    """A node needs a value that an earlier refusal has withheld. It is not at fault itself."""


class Coded(NamedTuple):
    """What a tensor of quantised codes stands for: `real = scale * (codes - zero_point)`."""

    real: Value
    scale: Value
    zero_point: Value


@dataclass
class Context:
    """What is remembered from node to node."""

    b: Builder = field(default_factory=Builder)
    samples: dict[Value, np.ndarray] = field(default_factory=dict)  # of the inputs
    fixed: dict[Value, Value] = field(default_factory=dict)  # from an input to its constant
    stand_ins: set[Value] = field(default_factory=set)  # for the results of refused nodes
    # As much as is known of the shapes that depend on the data.
    open_shapes: dict[Value, tuple[int | None, ...] | None] = field(default_factory=dict)
    coded: dict[Value, Coded] = field(default_factory=dict)
    # For the sums of an integer product: a way to get them times a factor, if there is one.
    sums: dict[Value, Callable[[Value], Value | None]] = field(default_factory=dict)


@dataclass
class Call:
    """One node. `dtypes` are ONNX's types of its inputs. `wanted` marks the outputs in use."""

    context: Context
    operator: str
    opset: int
    dtypes: Sequence[np.dtype | None]
    result_dtype: np.dtype | None
    wanted: Sequence[bool]

    @property
    def b(self) -> Builder:
        return self.context.b

    def settled(self, value: Value) -> Value:
        """`value`, or for an input that has a sample, that sample, which is then compiled in."""
        context = self.context
        if value in context.stand_ins:
            raise BehindRefusal
        if value in context.samples and value not in context.fixed:
            context.fixed[value] = self.b.fix(value.name, context.samples[value])
        return context.fixed.get(value, value)

    def array(self, setting: Any, *, m1_lacks: bool = False) -> np.ndarray:
        """An attribute, or an operand that must be known at compile time.

        That may be an input, or what comes of integer inputs by arithmetic such as that of shapes.
        """
        if not isinstance(setting, Value):
            return np.asarray(setting)
        if (value := self.settled(setting)).is_constant:
            return value.data
        nodes, leaves = _ancestry(value)
        if leaves & self.context.stand_ins:
            raise BehindRefusal
        tensors = (node.output for node in nodes if node.output.size > MAX_RANK)
        hosted = any(node.operator.opaque for node in nodes)
        if hosted or (nodes and any(v.dtype.kind == "f" for v in (*leaves, *tensors))):
            raise Unsupported(
                "an operand that must be a constant depends on the data", m1_lacks=m1_lacks
            )
        inputs = sorted(leaves, key=lambda leaf: leaf.name)
        if missing := [leaf.name for leaf in inputs if not self.settled(leaf).is_constant]:
            advice = f"give a value for the input {missing[0]!r}"
            raise Unsupported(f"an operand must be a constant, so {advice}")
        return evaluate(nodes, self.context.samples)[value]

    def numbers(self, setting: Any) -> list[Any]:
        """A short list such as a shape, or none for an absent one."""
        if (array := self.array([] if setting is None else setting)).size > 1 << 16:
            raise Unsupported(f"a list of {array.size} numbers passes the limit of 2^16")
        return array.ravel().tolist()

    def number(self, setting: Any) -> Any:
        if len(numbers := self.numbers(setting)) != 1:
            raise Unsupported(f"it needs one number, and has {len(numbers)}")
        return numbers[0]


def _ancestry(value: Value) -> tuple[list[Node], set[Value]]:
    """The nodes behind `value` in an order in which they can run, and the inputs that they read."""
    nodes: list[Node] = []
    seen, stack = set[Value](), [(value, False)]
    while stack:
        value, ready = stack.pop()
        if ready and value.node:
            nodes.append(value.node)
        elif value not in seen and not value.is_constant:
            seen.add(value)
            if value.node:
                stack += [(value, True), *((operand, False) for operand in value.node.inputs)]
    return nodes, {value for value in seen if not value.node}
