"""What `anesim run --check` prints."""

from ..sim.check import Check
from ..sim.check.diagnosis import percent
from ..sim.report import Report
from .display import counted, print_table, printable

__all__ = ["check_lines", "print_layers"]

_FINDINGS = 2  # that one screen has room for


def check_lines(check: Check, report: Report, *, full: bool) -> list[str]:
    """The verdict, and then the findings."""
    error = f"the outputs' error against FP32 is {percent(check.error)}"
    if check.nans:
        error += f", apart from {counted(check.nans, 'NaN')}"
    if not check.findings:
        lines = [f"check: nothing found in {counted(len(check.layers), 'layer')}; {error}"]
        if report.overflowed and check.masked:
            lines.append(f"infinite planar results: {report.overflowed:,}, which are masks")
        return lines
    lines = [f"check: {counted(len(check.findings), 'problem')} found; {error}"]
    shown = check.findings if full else check.findings[:_FINDINGS]
    for index, finding in enumerate(shown):
        lines.append(f"{'also in' if index else 'first in'} {finding}")
        if full and len(finding.steps) > 1:
            lines += [f"  step: {step}" for step in finding.steps]
        if full and len(finding.others) > 1:
            lines.append(f"  layers: {', '.join(map(repr, finding.others))}")
    if len(shown) < len(check.findings):
        lines.append(f"and {len(check.findings) - len(shown)} more, which --full prints")
    return lines


def print_layers(check: Check) -> None:
    print("check: each layer against FP32")
    rows = [
        [
            printable(layer.name),
            printable(layer.operators),
            percent(layer.error),
            *(f"{count:,}" for count in (layer.saturated, layer.vanished, layer.overflowed)),
        ]
        for layer in check.layers
    ]
    print_table(
        ["layer", "operators", "error", "saturated", "vanished", "infinite"], rows, labels=2
    )
