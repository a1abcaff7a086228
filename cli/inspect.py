"""`anesim inspect`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.estimate import Estimate, estimate
from ..sim.host_layers import host_lines, layer_lines
from ..sim.text import counted, printable, quantity, table
from ..toolchain.compiler.apple import against_the_rules
from ..toolchain.compiler.placement import Placed
from ..toolchain.formats.files import replacing
from ..toolchain.formats.host import NO_WORK, LayerPlace
from ..toolchain.formats.split import AnyProgram
from ..toolchain.formats.strangers import refuse_strangers
from ..toolchain.frontends import OpenModel, is_model, open_model
from ..toolchain.frontends.weights import totals_by_form
from ..toolchain.network import Blocker, Network, group_blockers
from .array_files import input_paths
from .compile import beyond_libane, port_text, sample_option, size_text
from .guesses import Sizes, read_with_guesses
from .loading import check_destinations, model_inputs
from .options import FILE, config_options, placement_option, shape_option

__all__ = ["command"]

_BLOCKED = 2  # the exit status of `anesim run` for the same model
_MAX_PORTS = 12
_MAX_NOTES = 8
_MAX_LAYERS = 40
_COSTLIEST = 5
_NAME_WIDTH = 48


def _port_lines(model: OpenModel, network: Network, guessed: Sequence[str]) -> Iterator[str]:
    declared = {port.name for port in model.outputs}
    results = [port for port in network.outputs if port.name in declared or not network.blockers]
    for kind, ports in (("input", network.inputs), ("output", results)):
        for name, value, dtype in ports[:_MAX_PORTS]:
            remark = " (assumed; --shape sets it)" * (kind == "input" and name in guessed)
            yield f"{kind} {port_text(name, dtype, value.shape, value.is_open)}{remark}"
        if len(ports) > _MAX_PORTS:
            yield f"and {counted(len(ports) - _MAX_PORTS, f'more {kind}')}"
    for state in network.states[:_MAX_PORTS]:
        yield f"state {port_text(state.name, 'float16', state.before.shape)}"


def _on_a_mac(network: Network, placed: Placed, config: Config) -> list[LayerPlace]:
    hosted = {(place.layer, place.operator) for place in placed.places if place.on == "host"}
    if against_the_rules(network).keys() <= hosted and len(placed.compilations) < 2:
        return placed.places
    return Placed(network, config, "apple").places


def _mac_lines(
    here: Sequence[LayerPlace], there: Sequence[LayerPlace], most: int | None
) -> Iterator[str]:
    pairs = zip(here, there, strict=True)
    more = [theirs for ours, theirs in pairs if (ours.on, theirs.on) == ("chip", "host")]
    more = [place for place in more if place.why != NO_WORK]
    if not more:
        yield "on a Mac: no reported rule keeps any other layer off the Neural Engine"
        return
    left = sum(place.on == "chip" and place.why != NO_WORK for place in there)
    yield (
        f"on a Mac: {counted(len(more), 'more layer')} would run on the CPU or the GPU, and "
        f"{left or 'none'} on the Neural Engine; --placement apple does the same"
    )
    yield from layer_lines(more, most)


def _hand_overs(program: AnyProgram, config: Config) -> dict[str, float]:
    copied = sum(job.copied_bytes for job in program.jobs)
    return {
        "host_dispatch_seconds": len(program.jobs) * config.dispatch_us / 1e6,
        "host_copy_seconds": copied / (config.copy_gbps * 1e9),
    }


def _program_lines(program: AnyProgram) -> Iterator[str]:
    notes = program.metadata["notes"]
    yield from (f"note: {printable(note, 240)}" for note in notes[:_MAX_NOTES])
    if len(notes) > _MAX_NOTES:
        yield f"and {counted(len(notes) - _MAX_NOTES, 'more note')}"
    if needs := "; ".join(beyond_libane(program)):
        yield f"note: it needs anesim rather than libane: {needs}"
    yield f"it runs in anesim: {size_text(program)}"


def _estimated(guess: Estimate) -> dict[str, float]:
    return {f"estimated_{name}": n for name, n in vars(guess).items() if name != "layers"}


def _estimate_facts(guess: Estimate, hand_overs: dict[str, float]) -> dict[str, Any]:
    return {
        **_estimated(guess),
        **hand_overs,
        "estimated_total_seconds": guess.device_seconds + sum(hand_overs.values()),
        "estimated_layers": [
            {"layer": layer, "operator": operator, **_estimated(part)}
            for (layer, operator), part in guess.layers.items()
        ],
    }


def _estimate_lines(guess: Estimate, hand_overs: dict[str, float], most: int) -> Iterator[str]:
    dispatch, copies = (quantity(seconds, "s") for seconds in hand_overs.values())
    total = quantity(guess.device_seconds + sum(hand_overs.values()), "s")
    yield (
        f"estimate, not simulated: {guess.cycles:,} cycles, {quantity(guess.device_seconds, 's')} "
        f"and {quantity(guess.energy_joules, 'J')} on the chip, and "
        f"{quantity(guess.dram_energy_joules, 'J')} in DRAM"
    )
    yield f"hand-overs: {dispatch} of dispatch + {copies} of host copies, so about {total} in all"
    rows = [
        [
            *(printable(name, _NAME_WIDTH) for name in names),
            f"{part.cycles / guess.cycles:.0%}",
            quantity(part.device_seconds, "s"),
            quantity(part.energy_joules, "J"),
        ]
        for names, part in guess.costliest(most).items()
    ]
    if rows:
        yield from table(
            ["costliest layers", "operator", "share", "time", "energy"], rows, labels=2
        )


def _blocker_lines(blockers: Sequence[Blocker], guessed: Sequence[str]) -> Iterator[str]:
    groups = group_blockers(blockers)
    nodes = counted(sum(map(len, groups)), "node")
    if guessed:
        yield f"the assumed shapes may be wrong, so give --shape. With them, {nodes} cannot run:"
    else:
        yield f"it does not run, because of {nodes}; the count and the first, by operator:"
    yield from (f"  {len(group):,} × {printable(str(group[0]))}" for group in groups)


@click.command("inspect")
@click.argument("path", metavar="MODEL", type=FILE)
@shape_option
@sample_option
@config_options
@placement_option
@click.option("--report", type=FILE, metavar="FILE.json", help="Save each layer's place and cost.")
@click.option("--full", is_flag=True, help="Print every layer, however many.")
def command(
    path: Path,
    shapes: Sizes,
    input_files: tuple[str, ...],
    config: Config,
    placement: str,
    report: Path | None,
    full: bool,
) -> int:
    """Say where the layers of MODEL run, here and on a Mac, and estimate their time at once."""
    refuse_strangers(path)
    if not is_model(path):
        raise InputError(f"{path} is no .onnx or .mlpackage; `anesim disasm` lists a program")
    check_destinations([report], path, input_paths(input_files))
    model = open_model(path)
    network, guessed = read_with_guesses(model, shapes, model_inputs(model, input_files))
    weights, most = totals_by_form(model.weights(network)), None if full else _MAX_LAYERS
    lines = list(_port_lines(model, network, guessed))
    if weights:
        rows = [[form, *(f"{n:,}" for n in totals)] for form, totals in weights.items()]
        lines += table(["weights", "tensors", "elements", "bytes"], rows)

    placed = Placed(network, config, placement)
    on_a_mac = placed.places if placement == "apple" else _on_a_mac(network, placed, config)
    facts: dict[str, Any] = {
        "profile": config.profile,
        "assumed_shapes": {name: v.shape for name, v, _ in network.inputs if name in guessed},
        "weights": {form: totals._asdict() for form, totals in weights.items()},
        "placement": [place._asdict() for place in placed.places],
        "apple_placement": [place._asdict() for place in on_a_mac],
        "blockers": [
            {"layer": each.node, "operator": each.operator, "why": each.reason}
            for each in placed.blockers
        ],
    }
    lines += host_lines(placed.places, most)
    if placed.blockers:
        lines += _blocker_lines(placed.blockers, guessed)
    else:
        program = placed.program()
        facts |= {"jobs": len(program.jobs), "tasks": program.task_count}
        guess, hand_overs = estimate(program, config), _hand_overs(program, config)
        facts |= _estimate_facts(guess, hand_overs)
        lines += _program_lines(program)
        lines += _estimate_lines(guess, hand_overs, len(guess.layers) if full else _COSTLIEST)
    if placement != "apple":
        lines += _mac_lines(placed.places, on_a_mac, most)
    if report:
        with replacing(report) as file:
            file.write(json.dumps(facts, indent=1).encode() + b"\n")
    print(*lines, sep="\n")
    return _BLOCKED if placed.blockers else 0
