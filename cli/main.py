"""The `anesim` command: finds the subcommand, and turns each failure into a line and a status."""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

__all__ = ["main"]

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

# Each is a module of this package with a click command called `command`. None is imported until
# it is needed, which is why the summaries stand here.
_COMMANDS = {
    "demo": "Run the article's convolution on the RTL and write a waveform.",
    "run": "Run a program on the chip.",
    "compile": "Compile an ONNX model to an .anec program.",
    "disasm": "List a program's descriptors, field by field.",
    "verilog": "Export the chip or one block as Verilog, and its registers as a C header.",
    "silicon": "Replay measurements published for real chips.",
    "experiment": "Rerun the article's measurements and what-ifs, with plots.",
    "sweep": "Run a program on a grid of configurations, into a CSV.",
}
_EXTRAS = {
    "onnx": "onnx",
    "coremltools": "coreml",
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
    from ..sim.engines import RtlAssertionError
    from ..sim.errors import JobError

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


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("default", UserWarning)
        try:
            status = _anesim.main(arguments, "anesim", standalone_mode=False)
        except (click.Abort, KeyboardInterrupt):
            _say("error", "interrupted")
            return INTERRUPTED
        except Exception as error:
            status, message = _explain(error)
            _say("error", message)
    return status or 0
