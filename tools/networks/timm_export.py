"""Exports timm's networks as a user would: python -m tools.networks.timm_export FOLDER

They are those that others have timed, with seeded weights.
"""

import sys
import warnings
from pathlib import Path

import timm
import timm.utils
import torch

from anesim.cli.experiments.measured import TIMM

__all__ = ["export", "export_all"]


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


def export_all(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, size in TIMM.items():
        export(name, size, folder)
    return folder


if __name__ == "__main__":
    export_all(Path(sys.argv[1]))
