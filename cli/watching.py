"""The options of `anesim run` that choose which cycles to look at, and the look at a failure."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.errors import JobFault
from ..sim.model import Model
from ..sim.runners.arrays import Inputs
from ..sim.simulator.design.probes import Probe
from ..sim.simulator.engines import RtlAssertionError, Trigger
from ..sim.system.engines import list_signals
from ..sim.system.story import FAULT_CAUSE

__all__ = ["parse_checkpoints", "parse_trigger", "parse_window", "tracing_failure"]

_BEFORE_A_FAILURE = 1000  # cycles


def parse_window(
    context: click.Context, option: click.Parameter, text: str | None
) -> range | int | str | None:
    """Cycles, a task's number or a layer's name. "task:" or "layer:" in front settles any doubt."""
    if text is None:
        return None
    if task := re.fullmatch(r"(?:task[:= ]?)?([0-9]{1,9})", text):
        return int(task[1])
    if not re.fullmatch(r"[-+0-9:]*", text):
        return re.sub(r"^layer[:=]", "", text)
    match = re.fullmatch(r"([0-9]{0,18}):([0-9]{0,18})", text)
    if not match or not (window := range(int(match[1] or 0), int(match[2] or 1 << 62) + 1)):
        raise InputError(f"--window takes FIRST:LAST, two cycles in rising order, not {text!r}")
    return window


def parse_checkpoints(
    context: click.Context, option: click.Parameter, texts: Sequence[str]
) -> dict[int, Path]:
    checkpoints = {}
    for text in texts:
        if not (match := re.fullmatch(r"([0-9]{1,18}):(.+)", text, re.DOTALL)):
            raise InputError(f"--checkpoint takes CYCLE:FILE, such as 5000:a.ckpt, not {text!r}")
        if (cycle := int(match[1])) in checkpoints:
            raise InputError(f"--checkpoint gives cycle {cycle} twice")
        checkpoints[cycle] = Path(match[2])
    return checkpoints


def parse_trigger(texts: Sequence[str], config: Config) -> Trigger:
    """Each text is SIGNAL=VALUE, where a glob may stand for the one signal that it matches."""
    catalogue, values = list_signals(config), {}
    for text in texts:
        glob, _, value = (part.strip() for part in text.replace("==", "=").partition("="))
        if not glob or not value:
            raise InputError(f"--trigger takes SIGNAL=VALUE, such as irq=1, not {text!r}")
        below = catalogue.watched([glob])
        found = [entry for entry in below if fnmatchcase(entry.name, glob)] or below
        if len(found) > 1:
            names = f"{found[0].name} and {found[1].name}"
            raise InputError(f"--trigger takes one signal, but {glob!r} matches {names}")
        if found[0].name in values:
            raise InputError(f"--trigger gives {found[0].name} twice, and all must hold at once")
        values[found[0].name] = _value(value, found[0].probe)
    return Trigger(values)


def _value(text: str, probe: Probe) -> int | float | str:
    """As in a patch, a floating signal takes a number, or its bits in hexadecimal."""
    value: int | float | str = text
    if not any(label == text for _, label in probe.labels):
        with suppress(ValueError):
            value = float(text)
        with suppress(ValueError):
            if text.lower().lstrip("-").startswith(("0x", "0b")):
                value = int(text, 0)
            elif probe.kind != "float16":
                value = int(text)
    probe.encode(value)
    return value


@contextmanager
def tracing_failure(model: Model, inputs: Inputs, options: dict[str, Any]) -> Iterator[None]:
    """If a run with `options` fails, repeats it to write the cycles before that, and says where.

    On `verilator`, other signals would need another build, which takes minutes.
    """
    try:
        yield
    except (JobFault, RtlAssertionError) as error:
        is_shown = options["vcd"] and options["window"] is None
        if is_shown or model.engine not in ("native", "amaranth"):
            raise
        values = {FAULT_CAUSE: error.cause.name} if isinstance(error, JobFault) else {}
        path = Path(tempfile.mkdtemp(prefix="anesim-"), "failure.vcd")
        repeat = {name: options[name] for name in ("trace", "resume", "progress")}
        with suppress(JobFault, RtlAssertionError, InputError):
            model.run(inputs, vcd=path, window=Trigger(values, _BEFORE_A_FAILURE, 50), **repeat)
        if not path.exists():
            path.parent.rmdir()
            raise
        raise click.ClickException(f"{error}; the cycles before it are in {path}") from None
