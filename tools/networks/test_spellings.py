"""One module, through both of PyTorch's ONNX exporters and through Core ML, takes the same time."""

import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

from anesim.sim import Model
from tools.networks.coreml_export import export

WIDTH, SIZE = 32, 28


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def conv(*behind, width=WIDTH):
    return nn.Sequential(nn.Conv2d(WIDTH, width, 1), *behind)


def attention(x, norm, qkv, out):
    tokens = norm(x.flatten(2).transpose(1, 2)[:, :64])
    q, k, v = qkv(tokens).reshape(1, 64, 3, 2, WIDTH // 2).permute(2, 0, 3, 1, 4).unbind(0)
    return out(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


MODULES = {
    "group norm of 1": lambda: conv(nn.GroupNorm(1, WIDTH)),
    "group norm of 4": lambda: conv(nn.GroupNorm(4, WIDTH)),
    "instance norm": lambda: conv(nn.InstanceNorm2d(WIDTH, affine=True)),
    "silu": lambda: conv(nn.SiLU()),
    "gelu": lambda: conv(nn.GELU()),
    "mish": lambda: conv(nn.Mish()),
    "relu6": lambda: conv(nn.ReLU6()),
    "hard sigmoid": lambda: conv(nn.Hardsigmoid()),
    "hard swish": lambda: conv(nn.Hardswish()),
    "spelt hard swish": lambda: conv(Apply(lambda x: x * functional.relu6(x + 3) / 6)),
    "normalize": lambda: conv(Apply(functional.normalize)),
    "average": lambda: conv(nn.AvgPool2d(3, 1, 1, count_include_pad=False)),
    "upsampling": lambda: conv(nn.Upsample(scale_factor=2)),
    "norm ahead": lambda: conv(nn.ReLU(), nn.BatchNorm2d(WIDTH), conv()),
    "norm behind a concat": lambda: Apply(
        lambda x, a, b, norm: norm(torch.cat([a(x), b(x)], 1)).relu(),
        *(conv(), conv(), nn.BatchNorm2d(2 * WIDTH)),
    ),
    "squeeze and excite": lambda: Apply(
        lambda x, a, b: a(x) * b(x.mean((2, 3), keepdim=True)), conv(), conv(nn.Sigmoid())
    ),
    "attention": lambda: conv(
        Apply(attention, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH))
    ),
}


def seeded(module):
    """Norms start as the identity, which would fold away."""
    for part in (*module.parameters(), *module.buffers()):
        if part.ndim == 1:
            nn.init.uniform_(part, 0.5, 1.5)
    return module.eval()


@pytest.mark.parametrize("name", MODULES)
def test_each_exporter_gives_the_same_tasks(name, tmp_path):
    torch.manual_seed(0)
    module, x = seeded(MODULES[name]()), torch.randn(1, WIDTH, SIZE, SIZE)
    paths = [tmp_path / "traced.onnx", tmp_path / "dynamo.onnx"]
    with warnings.catch_warnings(action="ignore"):
        for path, dynamo in zip(paths, (False, True), strict=True):
            torch.onnx.export(module, (x,), path, opset_version=20, dynamo=dynamo, verbose=False)
    paths.append(export(module, {"x": x}, tmp_path / "model.mlpackage"))
    tasks = []
    for path in paths:
        with Model(path, "reference") as model:
            report = model.run([x.numpy()]).report
        assert report.verdict == "done"
        tasks.append([task.operator for task in report.tasks])
    assert len({*map(len, tasks)}) == 1, tasks
