"""Reads a PyTorch module, by exporting it to ONNX for the inputs at hand."""

import copy
import inspect
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from ...hdl.errors import InputError
from ..network import Network
from .model import Declaration, OpenModel
from .onnx import open_model as open_onnx
from .onnx.loading import summary
from .signature import Arrays, Shapes, by_name

__all__ = ["open_model"]

_OPSET = 20


class _Module(OpenModel):
    """Its inputs are the parameters of `forward`. It runs as in evaluation mode."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        parameters = inspect.signature(module.forward).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._names = [p.name for p in named]
        self.inputs = [Declaration(p.name, None, None) for p in named if p.default is p.empty]
        self.optional_inputs = [Declaration(n, None, None) for n in self._names[len(self.inputs) :]]
        self.outputs = ()  # only an export shows them

    def files(self) -> set[Path]:
        return set()

    def hold(self) -> None:
        held = (each for part in self._module.modules() for each in vars(part).values())
        # deepcopy refuses a tensor that was computed, as a normalised weight is.
        computed = {id(t): t.detach().clone() for t in held if torch.is_tensor(t) and not t.is_leaf}
        self._module = copy.deepcopy(self._module, computed)

    def network(self, *, shapes: Shapes | None = None, inputs: Arrays | None = None) -> Network:
        zeros = {name: np.zeros(shape, np.float32) for name, shape in (shapes or {}).items()}
        samples = by_name(zeros, self._names) | by_name(inputs or {}, self._names)
        samples = {name: samples[name] for name in self._names if name in samples}
        if not samples:
            raise InputError("a PyTorch module needs inputs, or their shapes, to be compiled")
        return open_onnx(self._exported(samples)).network(inputs=samples)

    def _exported(self, samples: Mapping[str, np.ndarray]) -> onnx.ModelProto:
        weights = (each for each in self._module.parameters() if each.is_floating_point())
        like = next(weights, torch.zeros(()))
        tensors = (torch.tensor(array, device=like.device) for array in samples.values())
        arguments = tuple(t.to(like.dtype) if t.is_floating_point() else t for t in tensors)
        call, file, training = (
            _Call(self._module, list(samples)),
            io.BytesIO(),
            self._module.training,
        )
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                count = len(call.eval()(*arguments))
                names = [f"output_{index}" for index in range(count)] if count > 1 else ["output"]
                ports = {"input_names": list(samples), "output_names": names}
                torch.onnx.export(
                    call, arguments, file, opset_version=_OPSET, dynamo=False, **ports
                )
        except Exception as error:  # the module's own code may raise anything
            raise InputError(f"PyTorch cannot export the module: {summary(error)}") from error
        finally:
            self._module.train(training)
        return onnx.load_model_from_string(file.getvalue())


class _Call(torch.nn.Module):
    """Passes its arguments on by name, and returns the tensors of the result as a flat tuple."""

    def __init__(self, module: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self._names = module, names

    def forward(self, *arguments: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return _tensors(self.module(**dict(zip(self._names, arguments, strict=True))))


def _tensors(result: Any) -> tuple[torch.Tensor, ...]:
    if isinstance(result, Mapping | list | tuple):
        parts = result.values() if isinstance(result, Mapping) else result
        return tuple(tensor for part in parts for tensor in _tensors(part))
    return (result,) if torch.is_tensor(result) else ()


def open_model(module: torch.nn.Module) -> OpenModel:
    return _Module(module)
