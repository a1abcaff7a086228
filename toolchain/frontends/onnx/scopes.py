"""The names that a graph, a branch or a function's body can see, and its nodes that matter."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from ....hdl.errors import InputError
from .tensors import Inferred, Lost, Pending, Tensor

__all__ = ["Entry", "Scope", "domain_of", "live_nodes", "names_read", "opsets_of"]

# None is an absent input.
Entry = Tensor | Pending | Lost | onnx.TensorProto | onnx.SparseTensorProto | None


def domain_of(entry: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if entry.domain == "ai.onnx" else entry.domain


def opsets_of(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in entries}


@dataclass
class Scope:
    """There is no `prefix` in onnx's own definition of an operator, whose nodes have no names."""

    opsets: Mapping[str, int]
    names: ChainMap[str, Entry] = field(default_factory=ChainMap)
    prefix: str | None = ""  # for the names of the nodes
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # a function's
    declared: Inferred = field(default_factory=dict)

    def bound(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """`node` without its references to the attributes and absent inputs of a function."""
        inputs = [name if self.names.get(name) is not None else "" for name in node.input]
        referring = any(attribute.ref_attr_name for attribute in node.attribute)
        if not referring and inputs == node.input and node.domain == domain_of(node):
            return node
        copy = onnx.NodeProto(
            op_type=node.op_type, domain=domain_of(node), input=inputs, output=node.output
        )
        for attribute in node.attribute:
            reference = attribute.ref_attr_name
            if actual := self.attributes.get(reference) if reference else attribute:
                copy.attribute.append(actual)
                copy.attribute[-1].name = attribute.name
        return copy


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """With those that its branches read, whether from outside or not."""
    yield from node.input
    for branch in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        yield from (value.name for value in branch.output)
        for inner in branch.node:
            yield from names_read(inner)


def live_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `outputs` depend on, and the names that are read. Checks their order."""
    needed, live = set(outputs), []
    for node in reversed(nodes):
        if any(name in needed for name in node.output if name):
            needed.update(names_read(node))
            live.append(node)
    live.reverse()
    defined = set(scope.names.maps[0])
    for node in live:
        texts = (node.name, node.op_type, node.domain, *node.input, *node.output)
        if any(isinstance(text, bytes) for text in texts):
            raise InputError("not a valid ONNX model: a name is not UTF-8")
        who = f"node {(node.name or node.output[0])[:80]!r}"
        for name in node.input:
            if name and name not in defined and name not in scope.names:
                raise InputError(f"{who} reads {name[:80]!r}, which nothing before it defines")
        for name in filter(None, node.output):
            if name in defined:
                raise InputError(f"{who} defines {name[:80]!r} a second time")
            defined.add(name)
    for name in outputs:
        if name not in defined and name not in scope.names:
            raise InputError(f"nothing defines the output {name[:80]!r}")
    return live, needed
