"""Classifies a photograph with pretrained ResNet-18, every layer of it in the RTL.

    pip install '.[examples]'
    python examples/resnet18.py [PHOTOGRAPH] [--engine native] [--save resnet18.onnx]

The weights are `timm/resnet18.a1_in1k` (Wightman et al., Apache-2.0) from the Hugging Face hub.
"""

import argparse
from itertools import groupby

import numpy as np
import onnx
import onnxruntime
import skimage
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from anesim.sim import Model
from anesim.toolchain.compiler import compile_model

SIZE = 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PHOTOGRAPHS = ("chelsea", "coffee", "rocket", "astronaut", "camera")  # these ship with scikit-image


def pretrained() -> onnx.ModelProto:
    """From "image" to "logits". The nodes have the names of the PyTorch modules."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def node(operator: str, name: str, *inputs: str, **attributes) -> str:
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def conv_norm(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = node("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", norm, x, *parts)

    def block(x: str, name: str, stride: int) -> str:
        y = node("Relu", f"{name}.act1", conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return node("Relu", f"{name}.act2", node("Add", f"{name}.add", y, x))

    x = node("Relu", "act1", conv_norm("image", "conv1", "bn1", stride=2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in (1, 2, 3, 4):
        x = block(block(x, f"layer{stage}.0", min(stage, 2)), f"layer{stage}.1", 1)
    x = node("Flatten", "flatten", node("GlobalAveragePool", "pool", x))
    node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIZE, SIZE])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])
    used = (name for each in nodes for name in each.input if name in weights)
    constants = [numpy_helper.from_array(weights[name], name) for name in used]
    graph = helper.make_graph(nodes, "resnet18", [image], [logits], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def photograph(name: str) -> np.ndarray:
    """The central square of a file or of one of PHOTOGRAPHS, as the network expects it."""
    pixels = getattr(skimage.data, name)() if name in PHOTOGRAPHS else skimage.io.imread(name)
    pixels = skimage.color.gray2rgb(pixels) if pixels.ndim == 2 else pixels[..., :3]
    side = min(pixels.shape[:2])
    top, left = ((size - side) // 2 for size in pixels.shape[:2])
    square = skimage.transform.resize(pixels[top : top + side, left : left + side], (SIZE, SIZE))
    return ((square - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)


def centred_cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a.ravel(), b.ravel())[0, 1])


def print_layers(report) -> None:
    lanes = report.config.cores * report.config.lanes
    layers = [(name, list(tasks)) for name, tasks in groupby(report.tasks, lambda task: task.layer)]
    print(f"{'layer':24}{'cycles':>11}{'lanes busy':>12}{'DRAM read':>13}{'written':>10}")
    for name, tasks in [*layers, ("total", report.tasks)]:
        cycles, macs, read, written = (
            sum(getattr(task, counter) for task in tasks)
            for counter in ("cycles", "macs", "dram_read_bytes", "dram_write_bytes")
        )
        print(f"{name:24}{cycles:11,}{macs / cycles / lanes:12.1%}{read:13,}{written:10,}")
    print(
        f"{report.device_seconds * 1e3:.2f} ms on the chip, simulated in {report.sim_seconds:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "photograph", nargs="?", default="chelsea", help=f"a file, or {PHOTOGRAPHS}"
    )
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--save", metavar="FILE.onnx", help="also write the graph")
    arguments = parser.parse_args()

    try:
        image = photograph(arguments.photograph)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {arguments.photograph}: {str(error).splitlines()[0]}")
    network = pretrained()
    if arguments.save:
        onnx.save(network, arguments.save)
    with Model(compile_model(network), arguments.engine) as model:
        run = model.run([image])
    if run.report.cycles:
        print_layers(run.report)
    logits = run.outputs["logits"]
    (exact,) = onnxruntime.InferenceSession(network.SerializeToString()).run(None, {"image": image})
    print(f"ImageNet class {logits.argmax()} on {model.engine}, {exact.argmax()} in onnxruntime")
    print(f"cosine of the mean-centred logits: {centred_cosine(logits, exact):.6f}")


if __name__ == "__main__":
    main()
