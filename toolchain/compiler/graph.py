"""The network as the compiler sees it: nodes in order, with every shape and constant known."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from ...hdl.errors import InputError

__all__ = ["FP16_MAX", "Graph", "Node", "Unsupported"]

FP16_MAX = 65504.0


class Unsupported(Exception):
    """A node breaks a limit. The passes note it and go on, so that one message names them all."""


@dataclass(eq=False)
class Node:
    """An ONNX operator, or with a lower-case `operator` one that the fusion pass has made.

    `origin` lists the ONNX nodes that it stands for. An absent optional input is "".
    """

    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    origin: list[onnx.NodeProto]

    @property
    def principal(self) -> onnx.NodeProto:
        """The ONNX node that the others were fused into."""
        return next((proto for proto in self.origin if proto.op_type != "Pad"), self.origin[0])

    @property
    def name(self) -> str:
        return self.principal.name

    @property
    def description(self) -> str:
        return "+".join(proto.op_type for proto in self.origin)

    def input(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""


@dataclass
class Graph:
    """`fixed` names the inputs that a node needs at compile time; they are `constants` too."""

    opset: int
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    dtypes: dict[str, np.dtype] = field(default_factory=dict)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    fixed: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def add_constant(self, name: str, value: np.ndarray) -> None:
        self.constants[name], self.shapes[name], self.dtypes[name] = value, value.shape, value.dtype

    def refuse(self, proto: onnx.NodeProto, reason: object) -> None:
        self.refusals.append(f"{proto.name!r} ({proto.op_type}): {reason}")

    def raise_refusals(self) -> None:
        if self.refusals:
            count = "1 node" if len(self.refusals) == 1 else f"{len(self.refusals)} nodes"
            raise InputError(
                " ".join(f"cannot compile {count}: {'; '.join(self.refusals)}".split())
            )
