"""Finds the subcommand, and turns each failure into a line and a status."""

import io
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import click

from .statuses import BAD_INPUT, FAILED

__all__ = ["run"]

# Each is a module of this package with a click command called `command`. None is imported until
# it is needed, which is why the summaries stand here.
_COMMANDS = {
    "demo": "Run the article's convolution on the RTL, and write a page and a waveform.",
    "run": "Run a program on the chip.",
    "fix": "Write a model with the remedies for what goes wrong on the chip.",
    "compare": "Compare the time, energy, bytes and outputs of two models.",
    "compile": "Compile an ONNX or Core ML model to an .anec program.",
    "inspect": "Say whether a model runs, what stops it, and what its weights are.",
    "disasm": "List a program's descriptors, field by field.",
    "signals": "List the chip's signals, with their widths and meanings.",
    "exec": "Run a program written for the Linux driver, with the chip as its device.",
    "verilog": "Export the chip or one block as Verilog, and its registers as a C header.",
    "silicon": "Replay measurements published for real chips.",
    "experiment": "Rerun the article's measurements and what-ifs, with plots.",
    "sweep": "Run a program on a grid of configurations, into a CSV.",
}
_EXTRAS = {
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "coremltools": "coreml",
    "PIL": "onnx",
    "matplotlib": "plot",
    "dask": "cluster",
    "distributed": "cluster",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return import_module(f".{cmd_name}", __package__).command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would add an empty line, which only a terminal needs
            if sys.stderr.isatty():
                raise
            raise click.Abort from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="anesim")
@click.pass_context
def _anesim(context: click.Context) -> None:
    """A cycle-accurate model of the Apple M1 Neural Engine."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help(), err=True)
        context.exit(BAD_INPUT)


def _say(kind: str, message: object) -> None:
    """One line, whatever the file names and other users' text in it hold."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(message))
    print(f"anesim: {kind}: {text}", file=sys.stderr)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    _say("warning", message)


def _explain(error: Exception) -> tuple[int, object]:
    """The exit status and message for an expected failure. Anything else is a bug, and goes on."""
    from ..hdl.errors import InputError
    from ..sim.errors import JobError
    from ..sim.simulator.engines import RtlAssertionError

    match error:
        case click.ClickException():
            return error.exit_code, error.format_message()
        case InputError():
            return BAD_INPUT, error
        case JobError() | RtlAssertionError():
            return FAILED, error
        case OSError():
            return BAD_INPUT, f"{error.filename}: {error.strerror}" if error.filename else error
        case MemoryError():
            return FAILED, "out of memory"
        case ModuleNotFoundError(name=str(name)) if name.partition(".")[0] in _EXTRAS:
            package = name.partition(".")[0]
            return BAD_INPUT, f"this needs {package}: pip install 'anesim[{_EXTRAS[package]}]'"
    raise error


def run(arguments: Sequence[str] | None, interrupted: Callable[[], bool]) -> int:
    """Runs a command and returns its exit status. After Ctrl-C it says nothing, and raises."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("default", UserWarning)
        try:
            status = _anesim.main(arguments, "anesim", standalone_mode=False)
        except Exception as error:
            if isinstance(error, click.Abort) or interrupted():
                raise KeyboardInterrupt from error
            status, message = _explain(error)
            for line in getattr(message, "lines", [message]):
                _say("error", line)
    return status or 0
