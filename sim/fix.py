"""Writes a model anew, with the remedies that the check finds for it."""

import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..toolchain.analysis.accuracy import (
    TOLERANCE,
    Accuracy,
    check_tolerance,
    exact_outputs,
    measure,
)
from ..toolchain.editing import Change, Unwritable, open_editor, splices
from ..toolchain.frontends import Arrays, Shapes, open_model
from ..toolchain.frontends.signature import by_name
from ..toolchain.network import Network
from .check.comparison import Comparison
from .check.diagnosis import Finding, treatments
from .check.remedies import Remedy
from .compiled import Compiled
from .model import Model
from .text import counted, percent
from .verdict import json_error

__all__ = ["Fix", "fix_model"]

_AIM = 0.01  # of the error; below it, a remedy's cost in time buys little
_ROUNDS = 8  # each applies one remedy, which covers all the layers that it suits
_MAX_DRIFT = 0.01  # in FP32; a formula for a table is close, but no identity


@dataclass(frozen=True)
class Fix:
    """Both errors are the chip's, against the original model in FP32."""

    applied: list[Finding]
    left: list[Finding]
    error_before: float
    error_after: float
    drift: float  # of the fixed model from the original, both in FP32
    nans: int = 0  # output values that are NaN in FP32 and numbers on the chip

    def is_within(self, tolerance: float) -> bool:
        return self.error_after <= tolerance and not self.nans

    def __str__(self) -> str:
        before, after = percent(self.error_before), percent(self.error_after)
        if not self.applied:
            word = "not fixed" if self.left else "nothing to fix"
            lines = [f"{word}: the outputs' error against FP32 is {before}"]
        else:
            word = "fixed" if self.is_within(TOLERANCE) else "still wrong"
            edits = counted(sum(len(finding.steps) for finding in self.applied), "edit")
            lines = [
                f"{word}: with {edits}, the outputs' error goes from {before} to {after}",
                f"in FP32 the new model differs from the original by {100 * self.drift:.2g}%",
            ]
        lines += [f"mended in {finding}" for finding in self.applied]
        return "\n".join(lines + [f"left in {finding}" for finding in self.left])

    def as_json(self) -> dict[str, Any]:
        return {
            "applied": [finding.as_json() for finding in self.applied],
            "left": [finding.as_json() for finding in self.left],
            "error_before": json_error(self.error_before),
            "error_after": json_error(self.error_after),
            "drift": json_error(self.drift),
        }


class _Version(NamedTuple):
    path: Path
    network: Network
    accuracy: Accuracy
    drift: float = 0.0
    fixes_a_shape: bool = False

    @property
    def error(self) -> float:
        return self.accuracy.error


def fix_model(
    model: str | PathLike[str],
    inputs: Arrays,
    destination: str | PathLike[str],
    *,
    shapes: Shapes | None = None,
    config: Config | None = None,
    tolerance: float = _AIM,
) -> Fix:
    """Applies remedies until the error for `inputs` is within `tolerance`, or none is left.

    `destination` gets the model's own format. Each version is read back and run on the reference.
    """
    source, destination = Path(model), Path(destination)
    if source.suffix.lower() != destination.suffix.lower():
        raise InputError(
            f"the fixed model keeps its format, so end {destination} with {source.suffix}"
        )
    check_tolerance(tolerance)
    fixer = _Fixer(source, inputs, shapes, config or Config())
    versions, findings = [fixer.original], list[list[Finding]]()  # what was found in each
    with tempfile.TemporaryDirectory(prefix="anesim") as folder:
        while len(findings) < len(versions):
            draft = Path(folder, f"{len(versions)}{source.suffix}")
            found, edited = fixer.improved(
                versions[-1], tolerance, draft if len(findings) < _ROUNDS else None
            )
            findings.append(found)
            versions += [edited] if edited else []
        # A remedy may bring a worse error to light, for which there is none.
        good = max(min(version.error for version in versions), min(tolerance, _AIM))
        best = max(index for index, version in enumerate(versions) if version.error <= good)
        open_editor(versions[best].path).save(destination)
    if fixer.is_flexible and any(version.fixes_a_shape for version in versions[: best + 1]):
        warnings.warn("the fixed model may hold only for the shapes of these inputs", stacklevel=2)
    applied = [found[-1] for found in findings[:best]]
    first, last = versions[0], versions[best]
    return Fix(applied, findings[best], first.error, last.error, last.drift, last.accuracy.nans)


class _Fixer:
    def __init__(self, source: Path, inputs: Arrays, shapes: Shapes | None, config: Config) -> None:
        opened = open_model(source)
        names = ([each.name for each in group] for group in (opened.inputs, opened.optional_inputs))
        self.arrays: Mapping[str, np.ndarray] = by_name(inputs, *names)
        self._shapes, self.config = shapes, config
        self.is_flexible = any(
            not isinstance(n, int) for d in opened.inputs for n in d.shape or [None]
        )
        compiled = Compiled.of(opened, config, shapes, self.arrays)
        open_editor(source)  # which refuses what it cannot rewrite, before the long part
        assert compiled.network
        self._truth = compiled.network
        self.original = _Version(source, self._truth, self._accuracy(compiled))

    def improved(
        self, version: _Version, tolerance: float, path: Path | None
    ) -> tuple[list[Finding], _Version | None]:
        """The findings up to the first whose remedy can be written to `path`, and that version."""
        findings = []
        comparison = Comparison(version.network, self.arrays, self.config)
        for finding, remedy in treatments(comparison, tolerance):
            findings.append(finding)
            if path and remedy and remedy.old is version.network:
                try:
                    return findings, self._edited(version, remedy, path)
                except Unwritable as reason:
                    note = f"{finding.remedy}; not written, since {reason}"
                    findings[-1] = replace(finding, remedy=note)
        return findings, None

    def _edited(self, version: _Version, remedy: Remedy, path: Path) -> _Version:
        """`version` with `remedy`, as it is read back from `path`."""
        scaled = {value for value, shift in remedy.shifts.items() if shift}
        if any(port.value in scaled for port in (*remedy.old.inputs, *remedy.old.outputs)):
            raise Unwritable("it changes the scale of an input or an output")
        editor = open_editor(version.path)
        spellings = remedy.spellings if path.suffix.lower() == ".onnx" else {}
        change = Change(remedy.old, remedy.network, remedy.new, scaled, spellings)
        if not (edits := splices(change, editor.tensors())):
            raise Unwritable("it concerns no node of the main graph")
        editor.apply(edits)
        editor.save(path)
        with warnings.catch_warnings(action="ignore"):  # the original's have been heard
            compiled = Compiled.of(open_model(path), self.config, self._shapes, self.arrays)
            accuracy = self._accuracy(compiled)
        assert compiled.network
        exact = measure(self._truth, self.arrays, exact_outputs(compiled.network, self.arrays))
        if exact.error > _MAX_DRIFT:
            raise Unwritable(f"it would change the outputs in FP32 by {percent(exact.error)}")
        rigid = any(step.fixes_a_shape for splice in edits for step in splice)
        return _Version(path, compiled.network, accuracy, exact.error, rigid)

    def _accuracy(self, compiled: Compiled) -> Accuracy:
        with Model(compiled._replace(network=self._truth), "reference", self.config) as chip:
            accuracy = chip.run(self.arrays).report.judgement.accuracy
        assert accuracy
        return accuracy
