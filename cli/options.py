"""Options that several subcommands share."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..hdl.config import PROFILES
from ..hdl.errors import InputError

__all__ = [
    "FILE",
    "config_options",
    "engine_option",
    "input_options",
    "layout_option",
    "placement_option",
    "profile_option",
    "shape_option",
]

FILE = click.Path(path_type=Path, readable=False)  # whoever opens it says what is wrong

engine_option = click.option(
    "--engine",
    type=click.Choice(["auto", "amaranth", "verilator", "native", "reference"]),
    default="auto",
    help="What simulates the chip. auto takes the fastest RTL engine at hand.",
)
profile_option = click.option(
    "--profile",
    type=click.Choice(list(PROFILES)),
    default="m1",
    show_default=True,
    help="The memory and the host: as in the article, as measured on an M1, or on an A14. "
    "fpga is a small chip that fits an FPGA.",
)
placement_option = click.option(
    "--placement",
    type=click.Choice(["chip", "apple"]),
    default="chip",
    show_default=True,
    help="Keep layers on the chip wherever it can be right, or follow Core ML's reported rules.",
)
layout_option = click.option(
    "--layout", type=FILE, metavar="FILE.json", help="The parts and tensors of a bare image."
)


def config_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --profile and --set, which reach the function as `config`."""

    @profile_option
    @click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        help="Change one setting of the configuration, such as lanes=8.",
    )
    @functools.wraps(function)
    def configured(profile: str, settings: tuple[str, ...], **rest: Any) -> Any:
        return function(config=PROFILES[profile].with_settings(settings), **rest)

    return configured


def input_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds -i and --random, which reach the function as `input_files` and `seed`."""
    function = click.option(
        "--random",
        "seed",
        type=click.IntRange(min=0),
        metavar="SEED",
        help="Fill the inputs that are not given with random values.",
    )(function)
    return click.option(
        "-i",
        "--input",
        "input_files",
        multiple=True,
        metavar="[NAME=]FILE|NUMBER",
        help="An .npy, a PNG or JPEG, a number, or an .npz of named inputs. Unnamed ones bind in "
        "the program's order.",
    )(function)


def _parse_shapes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        name, _, dimensions = text.rpartition("=")
        sizes = re.split(r"\s*[,xX×]\s*", dimensions.strip("()[], "))
        if not name or not all(re.fullmatch(r"0|[1-9][0-9]{0,9}", size) for size in sizes):
            raise InputError(f"--shape takes NAME=DIMS, such as x=1,3,224,224, not {text!r}")
        if name in shapes:
            raise InputError(f"--shape gives {name!r} twice")
        shapes[name] = tuple(map(int, sizes))
    return shapes


shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=DIMS",
    callback=_parse_shapes,
    help="The shape of a model's input that has symbolic dimensions, such as x=1,3,224,224.",
)
