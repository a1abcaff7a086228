"""Walks an ONNX graph, into its functions and chosen branches, and builds the network."""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ....hdl.errors import InputError
from ...network import Blocker, Network, Origin, Unsupported, Value, Weights
from ...network.arguments import MAX_NODES
from ...network.onnx_graph import has_operator
from ...network.operators import require
from ..model import Declaration
from .call import BehindRefusal, Call, Context
from .hosted import Hoster
from .loading import ModelFile
from .operators import unsupported
from .scopes import Entry, Scope, domain_of, live_nodes, names_read, opsets_of
from .site import Invalid, Site, described, lacks_converter
from .tensors import Lost, Pending, Tensor, carrier, constant_tensor, is_float, is_plain

__all__ = ["Reader"]

_MAX_DEPTH = 32  # of functions and branches within each other

_OPEN = "the shape of an operand depends on the data, and a job's shapes are fixed"
_PENDING = "it reads a sequence, an optional or text, and the chip only tensors of numbers"

Results = Sequence[Entry]


class Reader:
    """A node that cannot be converted goes to onnxruntime.

    If that cannot run it either, it becomes a blocker, and the walk goes on behind it.
    """

    def __init__(self, file: ModelFile) -> None:
        self._file, self._context = file, Context()
        self._b, self._hoster = self._context.b, Hoster(file, self._context)
        self._functions = {(domain_of(f), f.name, f.overload): f for f in file.model.functions}
        self._stranded: dict[Value, None] = {}  # read by refused nodes
        self._namesakes: dict[str, int] = {}

    def read(self, inputs: Sequence[Declaration], arrays: Mapping[str, np.ndarray]) -> Network:
        """The shapes of `inputs` are settled. `arrays` are samples of some."""
        model, b = self._file.model, self._b
        scope = Scope(opsets_of(model.opset_import))
        self._check(scope.opsets.get("", 1 if scope.opsets else None))
        given = {port.name: self._input(port, arrays.get(port.name)) for port in inputs}
        for output, result in zip(
            model.graph.output, self._graph(model.graph, scope, given), strict=True
        ):
            with b.source(output.name, "output"):
                result = self._loaded(result, output.name)
                require(not isinstance(result, Pending), "an output must be a tensor of numbers")
                if isinstance(result, Tensor):
                    b.output(output.name, result.value, carrier(result.dtype))
        for value in self._stranded:  # so that the compiler checks the nodes that lead there too
            b.output(f"{value.name}@{len(b.network.outputs)}", value)
        return b.finish()

    def _check(self, opset: int | None) -> None:
        graph, newest = self._file.model.graph, onnx.defs.onnx_opset_version()
        if opset is None or not graph.output:
            raise InputError("not a valid ONNX model: it has no opset or no outputs")
        if not 1 <= opset <= newest:
            raise InputError(f"the model has opset {opset}; the installed onnx knows 1 to {newest}")
        if any(isinstance(value.name, bytes) for value in (*graph.input, *graph.output)):
            raise InputError("not a valid ONNX model: a name is not UTF-8")
        if self._count(graph.node, {}, 0) > MAX_NODES:
            raise InputError(f"the model passes the limit of {MAX_NODES} nodes, functions included")

    def _count(self, nodes: Sequence[onnx.NodeProto], counts: dict[Any, int], depth: int) -> int:
        if depth > _MAX_DEPTH:
            raise InputError(f"the model's functions and branches nest more than {_MAX_DEPTH} deep")
        total = sum(node.op_type != "Constant" for node in nodes)
        for node in nodes:
            if (key := _callee(node)) in self._functions and key not in counts:
                counts[key] = self._count(self._functions[key].node, counts, depth + 1)
            branches = (a.g.node for a in node.attribute if a.HasField("g"))
            total += counts.get(key, 0) + sum(self._count(n, counts, depth + 1) for n in branches)
        return total

    def _input(self, port: Declaration, sample: np.ndarray | None) -> Tensor:
        if port.dtype is None:
            raise InputError(f"input {port.name!r} is not a tensor")
        try:
            dtype = carrier(port.dtype)
            require(is_plain(port.dtype), f"the type {port.dtype} is only for constants")
        except Unsupported as reason:
            raise InputError(f"input {port.name!r}: {reason}") from None
        value = self._b.input(port.name, port.shape, dtype)  # type: ignore[arg-type]
        if sample is not None and sample.size == value.size and sample.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                self._context.samples[value] = sample.reshape(value.shape).astype(dtype, copy=False)
        return Tensor(value, port.dtype)

    def _graph(self, graph: onnx.GraphProto, scope: Scope, given: Mapping[str, Entry]) -> Results:
        names: dict[str, Entry] = {tensor.name: tensor for tensor in graph.initializer}
        names |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}
        declared = described([*graph.value_info, *graph.output])
        scope = replace(scope, names=scope.names.new_child(names | dict(given)), declared=declared)
        return self._body(graph.node, [value.name for value in graph.output], scope)

    def _body(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope
    ) -> Results:
        live, needed = live_nodes(nodes, outputs, scope)
        for node in live:
            if scope.prefix is None:
                results = self._node(scope.bound(node), scope, needed, None)
            else:
                results = self._users_node(node, scope, needed)
            scope.names.update((n, r) for n, r in zip(node.output, results, strict=False) if n)
        return [scope.names[name] for name in outputs]

    def _users_node(self, node: onnx.NodeProto, scope: Scope, needed: Collection[str]) -> Results:
        name, results = f"{scope.prefix}{node.name or next(filter(None, node.output))}", None
        self._namesakes[name] = number = self._namesakes.get(name, 0) + 1
        name += f" ({number})" * (number > 1)  # or they would be placed and counted as one layer
        if node.op_type != "Constant" and _callee(node) not in self._functions:
            self._b.network.layers.append(Origin(name, node.op_type))
        with self._b.source(name, node.op_type), suppress(BehindRefusal):
            results = self._node(scope.bound(node), scope, needed, Origin(name, node.op_type))
        if results is None or any(isinstance(result, Lost) for result in results):
            read = (scope.names.get(name) for name in node.input)
            values = (entry.value for entry in read if isinstance(entry, Tensor))
            self._stranded |= dict.fromkeys(value for value in values if value.node)
        if results is None:
            return [self._stand_in(name, scope) for name in node.output]
        for output, result in zip(node.output, results, strict=False):
            if isinstance(result, Tensor) and result.value.name == name:
                result.value.name = output
        return results

    def _stand_in(self, name: str, scope: Scope) -> Entry:
        shape, dtype = scope.declared.get(name, (None, None))
        with suppress(Unsupported):
            if shape is not None and dtype is not None:
                self._context.stand_ins.add(value := self._b.unknown(shape, carrier(dtype)))
                return Tensor(value, dtype)
        return Lost()

    def _loaded(self, entry: Entry, name: str) -> Tensor | Pending | Lost | None:
        if isinstance(entry, onnx.TensorProto | onnx.SparseTensorProto):
            tensor = constant_tensor(self._b, self._file.array(entry), name)
            if isinstance(entry, onnx.SparseTensorProto) and is_float(tensor.dtype):
                pruned = Weights.pruned(tensor.value.data)
                return Tensor(self._b.constant(pruned, name), tensor.dtype)
            return tensor
        if isinstance(entry, Tensor) and entry.value in self._context.fixed:
            return entry._replace(value=self._context.fixed[entry.value])
        return entry

    def _node(
        self, node: onnx.NodeProto, scope: Scope, needed: Collection[str], origin: Origin | None
    ) -> Results:
        """A node of onnx's own definitions has no `origin`. Its refusal is that of its caller."""
        for name in filter(None, node.input):
            scope.names[name] = self._loaded(scope.names[name], name)
        inputs = [scope.names[name] if name else None for name in node.input]
        inner = replace(scope, prefix=origin and f"{origin.name}/")
        if function := self._functions.get(_callee(node)):
            return self._call(function, node, inputs, inner, needed)
        if (node.domain, node.op_type) == ("", "Constant") and len(node.attribute) == 1:
            return [self._constant(node.attribute[0], node.output[0])]
        if any(isinstance(entry, Lost) for entry in inputs):
            return [self._behind_lost(node, inputs, scope)] * len(node.output)
        if origin and (why := _beyond_a_job(inputs)):
            return self._on_host(node, scope, needed, origin, why)
        doubted = False
        try:
            if (node.domain, node.op_type) == ("", "If") and len(inputs) == 1:
                branch = self._branch(node, inputs[0])
            elif node.op_type in ("Loop", "Scan", "SequenceMap"):
                raise unsupported(node.domain, node.op_type)
            else:
                doubted = not lacks_converter(node, scope.opsets.get(node.domain, 1))
                return self._operator(node, inputs, scope, needed)
        except Unsupported as refusal:
            if not origin:
                raise Unsupported(str(refusal), m1_lacks=refusal.m1_lacks) from None
            if isinstance(refusal, Invalid):
                raise
            return self._on_host(node, scope, needed, origin, refusal, doubted)
        return self._graph(branch, inner, {})

    def _on_host(
        self,
        node: onnx.NodeProto,
        scope: Scope,
        needed: Collection[str],
        origin: Origin,
        reason: str | Unsupported,
        doubted: bool = False,
    ) -> Results:
        operands = {}
        for name in dict.fromkeys(filter(scope.names.__contains__, names_read(node))):
            entry = scope.names[name] = self._loaded(scope.names[name], name)
            if isinstance(entry, Lost):
                raise BehindRefusal
            if entry is not None:
                operands[name] = entry
        why = reason if isinstance(reason, str) else Blocker.of(origin, reason).why
        try:
            return self._hoster.run(
                node, operands, scope.opsets, needed, origin, why, doubted=doubted
            )
        except Unsupported as failure:
            raise Unsupported(f"{reason}; {failure}") from None

    def _behind_lost(self, node: onnx.NodeProto, inputs: Results, scope: Scope) -> Lost:
        """Without its operands' shapes, all that can be checked of a node is its operator."""
        read = inputs[: {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op_type)]
        constant = all(entry.constant for entry in read if isinstance(entry, Lost)) and all(
            entry.value.is_constant for entry in read if isinstance(entry, Tensor)
        )
        if not constant and lacks_converter(node, scope.opsets.get(node.domain, 1)):
            known = has_operator(node.domain, node.op_type)
            known &= bool(node.domain) or onnx.defs.has(node.op_type)
            require(known, f"the host has no operator {node.op_type!r} in {node.domain!r}")
            self._b.on_host(str(unsupported(node.domain, node.op_type)))
        return Lost(constant)

    def _constant(self, attribute: onnx.AttributeProto, name: str) -> Entry:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self._loaded(value, name)
        dtype = {"value_float": "float32", "value_int": "int64"}.get(attribute.name.rstrip("s"))
        return constant_tensor(self._b, np.array(value, dtype), name)

    def _branch(self, node: onnx.NodeProto, condition: Entry) -> onnx.GraphProto:
        require(isinstance(condition, Tensor), "it has no condition")
        call = Call(self._context, node.op_type, 0, [], None, [])
        taken = call.number(call.array(condition.value, m1_lacks=True))  # type: ignore[union-attr]
        chosen = "then_branch" if taken else "else_branch"
        graphs = [attribute.g for attribute in node.attribute if attribute.name == chosen]
        require(graphs, f"it has no {chosen}")
        return graphs[0]

    def _call(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Results,
        scope: Scope,
        needed: Collection[str],
    ) -> Results:
        names: dict[str, Entry] = dict.fromkeys(function.input)
        names.update(zip(function.input, inputs, strict=False))
        attributes = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        opsets = {**scope.opsets, **opsets_of(function.opset_import)}
        pairs = zip(node.output, function.output, strict=False)
        wanted = {actual: formal for actual, formal in pairs if actual and actual in needed}
        inner = Scope(opsets, ChainMap(names), scope.prefix, attributes)
        made = self._body(function.node, list(wanted.values()), inner)
        results = dict(zip(wanted, made, strict=True))
        return [results.get(name) for name in node.output]

    def _operator(
        self, node: onnx.NodeProto, inputs: Results, scope: Scope, needed: Collection[str]
    ) -> Results:
        """By our converter, or else by onnx's definition, or on constants by onnx's evaluator."""
        operands = {n: t for n, t in zip(node.input, inputs, strict=True) if isinstance(t, Tensor)}
        site = Site(self._file, self._context, node, scope.opsets.get(node.domain, 1), operands)
        scope.declared |= {n: kind for n, kind in site.inferred.items() if kind[0] is not None}
        try:
            results = site.convert(needed) or self._call(
                site.definition(), node, inputs, replace(scope, prefix=None), needed
            )
            for name, result in zip_longest(node.output, results):
                if name and name in needed and result is None:
                    raise Unsupported(f"the chip does not give its output {name!r}")
            return results
        except Unsupported:
            if not site.is_foldable():
                raise
            return site.fold()


def _callee(node: onnx.NodeProto) -> tuple[str, str, str]:
    return domain_of(node), node.op_type, node.overload


def _beyond_a_job(inputs: Results) -> str | None:
    if any(isinstance(entry, Pending) for entry in inputs):
        return _PENDING
    return _OPEN if any(isinstance(e, Tensor) and e.value.is_open for e in inputs) else None
