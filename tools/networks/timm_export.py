"""Exports timm's networks as a user would, with seeded weights."""

import warnings
from pathlib import Path

import timm
import torch

__all__ = ["export"]


def _seeded(name: str, image: torch.Tensor) -> torch.nn.Module:
    """A norm with a gain of zero, or without statistics, would fold whole layers away."""
    model = timm.create_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = None
            layer.weight.data.uniform_(0.5, 1)
            layer.bias.data.uniform_(0.1, 0.5)
    for key, parameter in model.named_parameters():
        if "gamma" in key or (parameter.ndim == 1 and not parameter.any()):
            parameter.data.uniform_(0.1, 0.2)  # layer scales start at 1e-5, and biases at 0
    with torch.no_grad():
        model.train()(torch.cat([image, image.flip(-1) / 2]))
    return timm.utils.reparameterize_model(model.eval())


def export(name: str, size: int, folder: Path, *, dynamo: bool = False) -> Path:
    """The file for square images of `size`, which is written unless `folder` has it."""
    path = folder / f"{name}-{size}{'-dynamo' * dynamo}.onnx"
    if not path.exists():
        torch.manual_seed(0)
        image = torch.randn(1, 3, size, size)
        with warnings.catch_warnings(action="ignore"):  # the TorchScript exporter is deprecated
            torch.onnx.export(
                _seeded(name, image),
                (image,),
                path,
                opset_version=20,
                dynamo=dynamo,
                external_data=False,
            )
    return path
