"""`anesim demo`."""

from pathlib import Path

import click
import numpy as np

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.model import Model
from ..sim.page import Recorder, run_page
from ..toolchain.assembly.article import article_program
from ..toolchain.formats.files import check_writable, identity
from . import display
from .options import FILE

__all__ = ["command"]

_ROUGH_CYCLES = 1500  # for the progress bar alone
_PHASES = {
    "descriptor": "ControlDMA fetches and decodes the descriptor",
    "kernel": "waiting for KernelDMA's weights",
    "source": "waiting for TileDMASrc's input",
    "operand": "reading L2 into the cores",
    "compute": "multiplying and accumulating",
    "drain": "reading out the accumulators",
    "write": "TileDMADst writes the result",
}


@click.command("demo")
@click.option(
    "--engine",
    type=click.Choice(["auto", "amaranth", "verilator", "native"]),
    default="amaranth",
    show_default=True,
    help="What simulates the RTL.",
)
@click.option("--lanes", default=8, show_default=True, help="MAC lanes in each of the 16 cores.")
@click.option(
    "--vcd", type=FILE, default="waves/demo.vcd", show_default=True, help="The waveform to write."
)
@click.option("--html", type=FILE, help="The page to write.  [default: beside the waveform]")
def command(engine: str, lanes: int, vcd: Path, html: Path | None) -> None:
    """Run the descriptor of Eileen Yoon's article on the RTL, and write a page and a waveform."""
    html = html or _beside(vcd)
    if html:
        html.parent.mkdir(parents=True, exist_ok=True)
        check_writable(html)
        if identity(html) == identity(vcd):
            raise InputError(f"the page and the waveform cannot both be {html}")
    config = Config(lanes=lanes)
    # Distinct values whose products and sums are exact, so that NumPy has to agree to the bit.
    weights = (np.arange(24).reshape(3, 8) - 8.5) / 2
    x = (np.arange(32).reshape(8, 4) - 12) / 4
    model = Model(article_program(weights), engine, config)

    print("The article's 628-byte descriptor: a 1×1 convolution, X[1,8,4,1] to Y[1,3,4,1].")
    print(f"Engine: {model.engine}, on the RTL of {config.cores} cores × {lanes} lanes.")
    if lanes != Config().lanes:
        print(f"The M1 has {Config().lanes} lanes a core. Their number changes cycles, never bits.")
    with model, display.showing_progress(model.engine) as progress:
        recorder = Recorder(model.program, config, lambda n: progress(n, max(n, _ROUGH_CYCLES)))
        run = model.run([x], vcd=vcd, observer=recorder)

    got, wanted = run.outputs["y"].reshape(3, 4), weights @ x
    print()
    rows = [[str(c), *(_numbers(y[c]) for y in (got, wanted))] for c in range(3)]
    display.print_table(["channel", "chip", "NumPy"], rows)
    print()
    causes = run.report.cycles_by_cause or {}
    phases = [[name, text, str(causes[name])] for name, text in _PHASES.items()]
    phases.append(["total", "from the doorbell to the interrupt", str(run.report.cycles)])
    display.print_table(["phase", "", "cycles"], phases, labels=2)
    print(f"\nWaveform: {vcd}")
    if html:
        run_page(run.report, recorder, title="The article's 1×1 convolution").write(html)
        print(f"Page: {html}")
    if not np.array_equal(got, wanted):
        raise click.ClickException("the chip's result differs from NumPy's")
    print("The chip's result equals NumPy's.")


def _beside(vcd: Path) -> Path | None:
    """A waveform that goes to a device, such as /dev/null, has no place for a page beside it."""
    return None if vcd.exists() and not vcd.is_file() else vcd.with_suffix(".html")


def _numbers(values: np.ndarray) -> str:
    return " ".join(f"{value:7g}" for value in values.tolist())
