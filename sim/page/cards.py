"""The card of a layer or of a whole run: its stalls, energy, bytes, error and placement."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..energy import engine_joules
from ..report import CAUSE_WORDS, Counters, Report, Totals
from ..text import counted, percent, quantity
from .layers import Layer

__all__ = ["layer_card", "run_card"]

Part = dict[str, Any]

_CONSUMERS = {
    "awake": "being awake",
    "mac": "MAC lanes",
    "zero_mac": "MAC lanes",
    "l1_byte": "L1",
    "kmem_byte": "KMem",
    "l2_byte": "L2",
    "lookup": "tables",
    "bus_element": "result bus",
    "planar_element": "planar engine",
    "dma_byte": "DMA engines",
}


def run_card(report: Report) -> list[Part]:
    error = "" if report.error is None else percent(report.error)
    about = "The worst output, against FP32." if error else "There is no network to compare with."
    place = [f"{counted(len(report.tasks), 'task')} in {counted(report.jobs, 'job')} on the chip."]
    if steps := len(report.host_steps):
        place.append(f"The host takes {counted(steps, 'step')}, whose time is not predicted.")
    return [
        _part("Placement", "", place),
        *_costs(report, report),
        _part("Error", error, [about, *_events(report)]),
    ]


def layer_card(layer: Layer, report: Report) -> list[Part]:
    totals, notes = layer.totals, []
    if layer.error is not None:
        notes.append("Its result, against FP32.")
    elif report.judgement.check:
        notes.append("The check does not see this layer's result.")
    else:
        notes.append("Run a model with --check to compare each layer with FP32.")
    for finding in report.findings:
        if layer.name in (finding.layer.name, *finding.others):
            notes += [f"Found: {finding.problem}.", f"Remedy: {finding.remedy}."]
    error = "" if layer.error is None else percent(layer.error)
    return [
        _part("Placement", "chip" if totals else "host", list(_placement(layer))),
        *(_costs(totals, report) if totals else ()),
        _part("Error", error, [*notes, *(_events(totals) if totals else ())]),
    ]


def _part(title: str, total: str, notes: Sequence[str], bars: Sequence[Any] = ()) -> Part:
    """A bar is its label, its length, that in words, and the cause that gives it a colour."""
    return {"title": title, "total": total, "notes": notes, "bars": bars}


def _placement(layer: Layer) -> Iterator[str]:
    if not layer.totals:
        yield f"{layer.operator}, on the host: {layer.why}."
        yield "The time and energy of the host's arithmetic are not predicted."
        return
    yield f"{layer.operator}, on the chip{f', but {layer.why}' * bool(layer.why)}."
    if layer.counted_in:
        yield f"It runs at once with {layer.counted_in}, whose time and energy are those of both."


def _costs(totals: Counters, report: Report) -> Iterator[Part]:
    if not totals.cycles:
        return
    causes = Counter(totals.cycles_by_cause).most_common()
    cores = (totals.activity or {}).get("core_steps", 0) / totals.cycles
    working = f", in which {cores:.1f} of {report.config.cores} cores work on average"
    notes = [f"{counted(totals.cycles, 'cycle')}{working * bool(cores)}."]
    if isinstance(totals, Totals) and (channel := totals.hidden_limit):
        way, load = channel
        notes.append(
            f"DRAM is the limit: its {way} take {load:.0%} of the bandwidth. They go on while it "
            "computes, and a cycle counts as computing if just one core steps."
        )
    yield _part(
        "Time",
        quantity(totals.device_seconds, "s"),
        notes,
        [(CAUSE_WORDS[c], n, f"{n / totals.cycles:.1%}", c) for c, n in causes if n],
    )

    parts: dict[str, float] = defaultdict(float, DRAM=totals.dram_energy_joules or 0)
    for event, energy in engine_joules(totals.as_counts(), report.config).items():
        parts[_CONSUMERS.get(event, event)] += energy
    about = "Counted events, at costs that are fitted or, for DRAM, assumed."
    yield _part("Energy", quantity(totals.total_joules, "J"), [about], _bars(parts, "J"))

    moved = {
        "weights read": totals.kernel_bytes,
        "inputs read": totals.source_bytes,
        "descriptors read": totals.descriptor_bytes,
        "results written": totals.dram_write_bytes,
    }
    notes = [] if totals.dram_write_bytes else ["Its results stay on the chip."]
    if totals.early_bytes:
        notes.append(f"{quantity(totals.early_bytes, 'B')} came early, while an earlier task ran.")
    yield _part("DRAM traffic", quantity(totals.dram_bytes, "B"), notes, _bars(moved, "B"))


def _bars(amounts: Mapping[str, float | None], unit: str) -> list[tuple[str, float, str]]:
    bars = [(label, amount, quantity(amount, unit)) for label, amount in amounts.items() if amount]
    return sorted(bars, key=lambda bar: -bar[1])


def _events(totals: Counters) -> Iterator[str]:
    if totals.saturated:
        yield f"{counted(totals.saturated, 'sum')} overflowed."
    if totals.overflowed:
        yield f"{counted(totals.overflowed, 'planar result')} became infinite."
    if totals.vanished:
        yield f"{totals.vanished:,} of {counted(totals.macs, 'product')} rounded to zero."
