"""Exports a PyTorch module as users of coremltools do."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from coremltools.converters.mil import Builder, register_torch_op

__all__ = ["export"]


@register_torch_op(torch_alias=["int"], override=True)
def whole_number(context: Any, node: Any) -> None:
    """coremltools 9 calls `int` on an array of one element, which NumPy 2.4 refuses."""
    x = context[node.inputs[0]]
    if x.can_be_folded_to_const():
        context.add(Builder.const(val=int(np.ravel(x.val)[0]), name=node.name))
    else:
        scalar = Builder.squeeze(x=x) if x.rank else x
        context.add(Builder.cast(x=scalar, dtype="int32", name=node.name))


def export(
    module: torch.nn.Module,
    examples: Mapping[str, torch.Tensor],
    path: Path,
    output_names: Sequence[str] | None = None,
    *,
    target: str = "iOS18",
    **options: Any,
) -> Path:
    """Traces `module` on `examples`, its arguments by name. The options go to `ct.convert`."""
    torch.backends.mha.set_fastpath_enabled(False)  # coremltools does not know the fused layer
    inputs = [
        ct.TensorType(name, x.shape, np.float32 if x.is_floating_point() else np.int32)
        for name, x in examples.items()
    ]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # tracing is deprecated
        ct.convert(
            torch.jit.trace(module.eval(), tuple(examples.values()), check_trace=False),
            outputs=output_names and [ct.TensorType(name) for name in output_names],
            minimum_deployment_target=ct.target[target],
            skip_model_load=True,
            **{"inputs": inputs} | options,
        ).save(str(path))
    return path
