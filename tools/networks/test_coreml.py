"""What coremltools makes of PyTorch's layers, against PyTorch itself. The weights are random."""

import coremltools as ct
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from anesim.sim import Model, Session
from anesim.toolchain.frontends import read_model
from tools.networks.coreml_export import export

CAPACITY, WIDTH, HEADS = 12, 32, 2


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
            nn.InstanceNorm2d(8, affine=True),
            nn.PReLU(8),
        )
        self.down = nn.Sequential(
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(8, 16, 3, padding=2, dilation=2),
            nn.GroupNorm(4, 16),
            nn.Hardswish(),
            nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            nn.LocalResponseNorm(3),
        )
        self.up = nn.ConvTranspose2d(16, 4, 3, 2, 1, output_padding=1)
        self.head = nn.Conv2d(8 + 4 + 4 + 16 + 16, 2, 1)

    def forward(self, x):
        skip = self.stem(x)
        low = self.down(skip)
        nearest = functional.interpolate(low, scale_factor=2)
        smooth = functional.interpolate(low, scale_factor=2, mode="bilinear")
        parts = [skip, self.up(low), functional.pixel_shuffle(low, 2), nearest, smooth]
        return functional.interpolate(self.head(torch.cat(parts, 1)), (10, 20), mode="bilinear")


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5000, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 64, 0, "gelu", batch_first=True)
        self.norm = nn.RMSNorm(WIDTH, 1e-5)

    def forward(self, ids):
        return functional.log_softmax(self.norm(self.layer(self.embedding(ids))), -1)


class Decoder(nn.Module):
    """Two layers of attention, with one state for all the keys and one for all the values."""

    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(2))
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(2, 1, HEADS, CAPACITY, WIDTH // HEADS))

    def layers(self, x, mask, begin, end):
        for index, projection in enumerate(self.projections):
            parts = projection(x).view(1, -1, 3 * HEADS, WIDTH // HEADS).transpose(1, 2)
            query, key, value = parts.split(HEADS, 1)
            self.keys[index, :, :, begin:end] = key
            self.values[index, :, :, begin:end] = value
            seen = (cache[index, :, :, : mask.shape[-1]] for cache in (self.keys, self.values))
            mixed = functional.scaled_dot_product_attention(query, *seen, mask)
            x = x + mixed.transpose(1, 2).reshape(1, -1, WIDTH)
        return x


class PositionedDecoder(Decoder):
    def forward(self, x, mask, position):
        return self.layers(x, mask, position, position + 1)


class GrowingDecoder(Decoder):
    """As in Apple's guide, the length of the mask says where to write."""

    def forward(self, x, mask):
        return self.layers(x, mask, mask.shape[-1] - x.shape[1], mask.shape[-1])


def error(ours, theirs):
    return np.linalg.norm(ours - theirs.detach().numpy()) / theirs.norm().item()


@pytest.mark.parametrize("target", ["iOS16", "iOS18"])
@pytest.mark.parametrize("kind", [UNet, Encoder])
def test_a_converted_network_agrees_with_pytorch(kind, target, tmp_path):
    torch.manual_seed(0)
    x = torch.randn(1, 3, 16, 16) if kind is UNet else torch.randint(5000, (1, 9))
    path = export(module := kind(), {"x": x}, tmp_path / "model.mlpackage", target=target)
    network = read_model(path)
    assert network.blockers == []
    assert error(network.evaluate({"x": x.numpy()})[network.outputs[0].value], module(x)) < 2e-3
    with Model(path) as model:
        assert error(model.predict([x.numpy()])[0], module(x)) < 0.02


@pytest.mark.parametrize("kind", [PositionedDecoder, GrowingDecoder])
def test_a_stateful_decoder_agrees_with_pytorch(kind, tmp_path):
    torch.manual_seed(0)

    def inputs(position):
        x, mask = torch.randn(1, 1, WIDTH), torch.zeros(1, 1, 1, CAPACITY)
        if kind is GrowingDecoder:
            return {"x": x, "mask": mask[..., : position + 1]}
        mask[..., position + 1 :] = -torch.inf
        return {"x": x, "mask": mask, "position": torch.tensor([position], dtype=torch.int32)}

    module, options = kind(), {}
    states = [
        ct.StateType(ct.TensorType(shape=b.shape), name) for name, b in module.named_buffers()
    ]
    if kind is GrowingDecoder:
        shapes = {
            "x": (1, ct.RangeDim(1, 4), WIDTH),
            "mask": (1, 1, ct.RangeDim(1, 4), ct.RangeDim(1, CAPACITY)),
        }
        options["inputs"] = [ct.TensorType(name, shape) for name, shape in shapes.items()]
    path = export(module, inputs(3), tmp_path / "decoder.mlpackage", states=states, **options)
    for buffer in module.buffers():
        buffer.zero_()
    with Session(path) as session, torch.no_grad():
        for step in map(inputs, range(5)):
            (y,) = session.predict({name: x.numpy() for name, x in step.items()})
            assert error(y, module(**step)) < 0.02
