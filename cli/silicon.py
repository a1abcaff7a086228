"""`anesim silicon`: figures measured on real chips, beside the same workloads on the model."""

from collections import Counter
from textwrap import TextWrapper

import click
from rich.console import Console
from rich.progress import track

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.simulator.engines import available_engines
from ..testbench.silicon import Probe, Rig, load_probes
from .display import print_table
from .options import config_options, engine_option

__all__ = ["command"]

_WRAPPER = TextWrapper(100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)


@click.command("silicon")
@click.argument("names", nargs=-1, metavar="[PREFIX]...")
@engine_option
@config_options
def command(names: tuple[str, ...], engine: str, config: Config) -> None:
    """Replay measurements published for Apple silicon, or those whose names start with a PREFIX.

    Results are FP16 bits or measures of error. The status is 1 if one differs for no known reason.
    """
    engine = available_engines()[0] if engine == "auto" else engine
    probes = load_probes()
    for prefix in names:
        if not any(name.startswith(prefix) for name in probes):
            raise InputError(f"no probe's name starts with {prefix!r}")
    chosen = [probe for name, probe in probes.items() if name.startswith(names or "")]

    errors = Console(stderr=True)
    progress = track(
        chosen, "Probes", console=errors, transient=True, disable=not errors.is_terminal
    )
    results = [(probe, probe.simulate(Rig(engine, config))) for probe in progress]
    matched = [(probe, result) for probe, result in results if probe.agrees(result)]
    missed = [(probe, result) for probe, result in results if not probe.agrees(result)]

    _print_results("Matched", matched)
    _print_results("Not matched", missed)
    _print_remarks("Why not", [(probe, probe.unmatched or "Unknown.") for probe, _ in missed])
    _print_remarks("Caveats", [(probe, probe.caveat) for probe in chosen if probe.caveat])
    kinds = Counter(probe.evidence for probe, _ in matched).most_common()
    print(f"Matches by evidence: {', '.join(f'{n} {kind}' for kind, n in kinds) or 'none'}.")
    print(f"{len(matched)} of {len(chosen)} probes match on the {engine} engine.")
    if unexpected := [probe.name for probe, _ in missed if not probe.unmatched]:
        raise click.ClickException(f"these should have matched: {', '.join(unexpected)}")


def _print_results(title: str, results: list[tuple[Probe, str | float | None]]) -> None:
    rows = [(p.name, p.chip, _figure(p, p.published), _figure(p, result)) for p, result in results]
    if rows:
        print_table((title, "Chip", "Published", "Simulated"), rows, labels=2)
        print()


def _figure(probe: Probe, value: str | float | None) -> str:
    if value is None:
        return "not run"
    if isinstance(value, str):
        return f"0x{value}"
    return repr(value) if probe.is_fingerprint else f"{value:.4g}"


def _print_remarks(title: str, remarks: list[tuple[Probe, str]]) -> None:
    """Each remark once, after the probes that it is about."""
    about: dict[str, list[str]] = {}
    for probe, remark in remarks:
        about.setdefault(remark, []).append(probe.name)
    if about:
        print(f"{title}:")
        for remark, names in about.items():
            print(_WRAPPER.fill(f"{', '.join(names)}: {remark}"))
        print()
