"""Runs ResNet-50 exactly as Apple's compiler schedules it for the M1, with pretrained weights.

    pip install '.[examples]'
    python examples/apple_resnet50.py FOLDER [PHOTOGRAPH] [--engine native] [--profile m1]

Apple's 80 descriptors are not ours to distribute. FOLDER holds them as `descriptors.bin`, with
`layout.json` for the tensors and `tasks.json` for the layer and the channels behind each task.
The weights are `timm/resnet50.a1_in1k` (Wightman et al., Apache-2.0) from the Hugging Face hub.
"""

import argparse
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view
from resnet18 import PHOTOGRAPHS, photograph, print_layers
from safetensors.numpy import load_file

from anesim.hdl.config import PROFILES
from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.containers import load_program
from anesim.toolchain.formats.kernel import pack_kernel
from anesim.toolchain.formats.program import Program

Layers = dict[str, tuple[np.ndarray, np.ndarray]]  # the weights and biases of each convolution

M1_SECONDS = 2.068e-3  # published for this network on an M1
BLOCKS = (3, 4, 6, 3)


def pretrained() -> Layers:
    """Each convolution with its batch norm folded in. The classifier is a 1×1 convolution."""
    stored = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    layers = {"fc": (stored["fc.weight"][:, :, None, None], stored["fc.bias"])}
    for name in (key.removesuffix(".weight") for key in stored if stored[key].ndim == 4):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gamma, beta, mean, variance = (
            stored[f"{norm}.{part}"].astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + 1e-5)
        layers[name] = stored[f"{name}.weight"] * scale[:, None, None, None], beta - mean * scale
    return layers


def write_program(source: Path, layers: Layers, destination: Path) -> Program:
    """Copies the descriptors and the layout, and packs the kernel that they expect beside them."""
    notes = json.loads((source / "tasks.json").read_bytes())
    kernel = bytearray(notes["kernel_bytes"])
    tasks = load_program(source / "descriptors.bin").tasks()
    for task, note in zip(tasks, notes["tasks"], strict=True):
        if note["op"] != "conv":
            continue
        channels = slice(*note["out_channels"])
        packed = pack_kernel(
            *(values[channels].astype(np.float16) for values in layers[note["layers"][0]]),
            stride=(task["Common.ConvCfg.Sy"], task["Common.ConvCfg.Sx"]),
            cores=1 << task["Common.Cfg.ActiveNE"],
            block_channels=1 << task["Common.ConvCfg.OCGSize"],
            sparse=bool(task["NE.KernelCfg.SparseFmt"]),
            small_source=bool(task["Common.Cfg.SmallSourceMode"]),
        )
        for core, (offset, size) in enumerate(packed.spans):
            start = task[f"KernelDMASrc.CoeffBaseAddr[{core}].Addr"]
            kernel[start : start + size] = packed.data[offset : offset + size]

    destination.mkdir(parents=True, exist_ok=True)
    (destination / "kernel.bin").write_bytes(kernel)
    for name in "descriptors.bin", "layout.json":
        if not source.samefile(destination):
            shutil.copyfile(source / name, destination / name)
    program = load_program(destination / "descriptors.bin", layout=destination / "layout.json")
    return replace(program, layers=tuple(note["name"] for note in notes["tasks"]))


def windows(x: np.ndarray, size: int, stride: int) -> np.ndarray:
    """[channel, y, x, row, column], with TensorFlow's SAME padding as in Apple's model."""
    padding = max(size - stride, 0)
    x = np.pad(x, [(0, 0)] + [(padding // 2, padding - padding // 2)] * 2)
    return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def logits_in_fp32(layers: Layers, image: np.ndarray) -> np.ndarray:
    def convolve(name: str, x: np.ndarray, stride: int = 1) -> np.ndarray:
        weights, bias = (values.astype(np.float32) for values in layers[name])
        taps = windows(x, weights.shape[-1], stride)
        return np.tensordot(weights, taps, ((1, 2, 3), (0, 3, 4))) + bias[:, None, None]

    x = windows(convolve("conv1", image[0], 2).clip(0), 3, 2).max(axis=(3, 4))
    for stage, blocks in enumerate(BLOCKS, 1):
        for block in range(blocks):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
            y = convolve(f"{name}.conv2", convolve(f"{name}.conv1", x).clip(0), stride).clip(0)
            shortcut = x if block else convolve(f"{name}.downsample.0", x, stride)
            x = (convolve(f"{name}.conv3", y) + shortcut).clip(0)
    return convolve("fc", x.mean(axis=(1, 2), keepdims=True)).ravel()


def top_five(logits: np.ndarray) -> list[int]:
    return np.argsort(-logits.ravel(), kind="stable")[:5].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds Apple's descriptors")
    parser.add_argument(
        "photograph", nargs="?", default="chelsea", help=f"a file, or {PHOTOGRAPHS}"
    )
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--profile", default="m1", choices=PROFILES)
    parser.add_argument(
        "--save", type=Path, metavar="FOLDER", help="keep the program and the input, for anesim run"
    )
    arguments = parser.parse_args()

    try:
        image, layers = photograph(arguments.photograph), pretrained()
        with tempfile.TemporaryDirectory() as scratch:
            program = write_program(arguments.folder, layers, arguments.save or Path(scratch))
        if arguments.save:
            np.save(arguments.save / "image.npy", image)
        model = Model(program, arguments.engine, PROFILES[arguments.profile])
    except (OSError, ValueError, InputError) as error:
        parser.error(str(error).splitlines()[0])
    with model:
        run = model.run([image])
    if run.report.cycles:
        print_layers(run.report)
        print(f"an M1 takes {M1_SECONDS * 1e3:.2f} ms")
    logits, exact = run.outputs["logits"].ravel(), logits_in_fp32(layers, image)
    print(f"ImageNet classes {top_five(logits)} on {model.engine}, {top_five(exact)} in FP32")
    print(f"largest difference between the logits: {np.abs(logits - exact).max():.3f}")


if __name__ == "__main__":
    main()
