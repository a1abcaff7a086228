"""`anesim experiment`."""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from ..sim.simulator.engines import ENGINES, available_engines
from ..toolchain.containers import load_program
from ..toolchain.formats.files import check_writable, naming, replacing
from .csv_files import write_csv
from .display import print_table, showing_status
from .experiments import EXPERIMENTS, Lab, load, plot
from .experiments.results import Row
from .options import FILE

__all__ = ["command"]

_LISTING = "\b\n" + "\n".join(f"{name:18}{title}" for name, title in EXPERIMENTS.items())


@click.command("experiment", epilog=_LISTING)
@click.argument("name", metavar="NAME|all", type=click.Choice([*EXPERIMENTS, "all"]))
@click.option(
    "-o",
    "--output",
    "folder",
    type=FILE,
    default="experiments",
    show_default=True,
    metavar="FOLDER",
    help="Where NAME.png and NAME.csv go.",
)
@click.option(
    "--engine",
    type=click.Choice(["auto", *ENGINES]),
    default="auto",
    help="What simulates the chip. Only native is fast enough for all of them.",
)
@click.option(
    "--apple-resnet50",
    "apple",
    type=FILE,
    metavar="FOLDER",
    help="For latencies: Apple's own program, as examples/apple_resnet50.py --save writes it.",
)
@click.option(
    "--model",
    type=click.Path(exists=True, path_type=Path),
    metavar="MODEL",
    help="For sum-width: a trained network, in place of ResNet-18 with seeded weights.",
)
@click.option(
    "--timm",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="For latencies: timm's networks, as tools/networks/timm_export.py writes them.",
)
def command(
    name: str, folder: Path, engine: str, apple: Path | None, model: Path | None, timm: Path | None
) -> None:
    """Rerun one of the article's experiments on the RTL, and write a plot and a CSV."""
    theirs = None
    if apple:
        (theirs,) = load_program(apple / "descriptors.bin", layout=apple / "layout.json").jobs
    lab = Lab(available_engines()[0] if engine == "auto" else engine, theirs, model, timm)
    # A missing package or a bad folder shows now, rather than minutes later.
    modules = {each: load(each) for each in (EXPERIMENTS if name == "all" else [name])}
    with naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for each in modules:
        for suffix in ("csv", "png"):
            check_writable(folder / f"{each}.{suffix}")

    for each, module in modules.items():
        print(f"{each}: {EXPERIMENTS[each]}", flush=True)
        started = time.monotonic()
        engine = getattr(module, "ENGINE", lab.engine)
        with showing_status(f"simulating on {engine}"):
            results = module.measure(lab)
        write_csv(folder / f"{each}.csv", Row._fields, results.rows)
        with replacing(folder / f"{each}.png") as file:
            plot(each, results).savefig(file, format="png")
        _print_findings(results.findings)
        elapsed = time.monotonic() - started
        print(f"  {elapsed:.0f} s on {engine}; wrote {folder / each}.png and .csv\n", flush=True)


def _print_findings(findings: Sequence[Row]) -> None:
    headings = ["", "", "published", "simulated"]
    rows = [[r.quantity, r.unit, _figure(r.published), _figure(r.simulated)] for r in findings]
    if any(row.role for row in findings):
        headings += ["error", "stated", "role", "the chip's cycles went on"]
        for cells, row in zip(rows, findings, strict=True):
            stated = "" if row.stated is None else f"{row.stated:.0%}"
            cells += [f"{row.error:+.0%}" if row.published else "", stated, row.role, row.note]
    print_table(headings, rows, labels=2)


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
