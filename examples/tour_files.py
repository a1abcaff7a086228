"""Writes the small programs, models and inputs that the README and docs/tour.md run.

python examples/tour_files.py FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import onnx

from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.containers import write_anec

SUM = "sum (float[1, 33] x) => (float[1, 1] y) { [total] y = MatMul(x, ones) }"
TANH = """tanh (float[1, 4, 1, 16] x) => (float[1, 1, 1, 16] y) {
    [neuron] sums = Conv(x, weights)
    y = Tanh(sums)
}"""
CNN = """cnn (float[1, 3, 64, 64] image) => (float[1, 10] scores) {
    [conv1] a = Conv<pads = [1, 1, 1, 1]>(image, w1)
    b = Relu(a)
    [conv2] c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(b, w2)
    d = Relu(c)
    [conv3] e = Conv<pads = [1, 1, 1, 1]>(d, w3)
    [skip] f = Add(e, d)
    [pool] g = GlobalAveragePool(f)
    h = Flatten(g)
    [classify] scores = MatMul(h, w4)
}"""


def save_model(path, graph, **weights):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + graph)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    onnx.save(model, path)


def write_files(folder):
    random = np.random.default_rng(0).standard_normal
    folder.mkdir(parents=True, exist_ok=True)
    write_anec(article_program(random((3, 8))), folder / "article.anec")
    save_model(folder / "sum.onnx", SUM, ones=np.ones((33, 1)))
    np.save(folder / "thousands.npy", np.full((1, 33), 1000.0))
    save_model(folder / "tanh.onnx", TANH, weights=random((1, 4, 1, 1)))
    shapes = {"w1": (32, 3, 3, 3), "w2": (64, 32, 3, 3), "w3": (64, 64, 3, 3), "w4": (64, 10)}
    weights = {name: random(shape) / np.sqrt(np.prod(shape[1:])) for name, shape in shapes.items()}
    save_model(folder / "cnn.onnx", CNN, **weights)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    write_files(parser.parse_args().folder)
