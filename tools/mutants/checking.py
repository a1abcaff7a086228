"""Runs the tour's CNN with `--check` on each mutant. No changed output may pass."""

import json
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .bugs import Bug
from .planting import CHECKOUT, planted

__all__ = ["check_mutants"]

_SMALL_CHIP = ("--set", "cores=2", "--set", "lanes=32")  # each mutant costs a build
_PATIENCE = 3  # times the cycles of the right chip


class _Result(NamedTuple):
    status: int
    said: str
    output: bytes | None = None  # None if the job did not end
    cycles: int = 0


def check_mutants(bugs: Sequence[Bug]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        runpy.run_path(str(CHECKOUT / "examples" / "tour_files.py"))["write_files"](Path(scratch))
        model, outcomes = Path(scratch, "cnn.onnx"), Counter[str]()
        if (right := _run(model, None)).status:
            sys.exit(f"the check fails without any bug: {right.said}")
        for bug in bugs:
            result = _run(model, bug, "--max-cycles", str(_PATIENCE * right.cycles))
            if result.output is None:
                outcome = "stopped the job"
            elif result.output != right.output:
                outcome = "changed the output and failed the check" if result.status else "MISSED"
            else:
                outcome = "changed only inner bytes" if result.status else "changed nothing"
            outcomes[outcome] += 1
            print(f"{bug.name}: {outcome}" + f" ({result.said})" * result.status, flush=True)
    print(f"of {len(bugs)} bugs, " + ", ".join(f"{n} {what}" for what, n in outcomes.items()))
    return 1 if outcomes["MISSED"] else 0


def _run(model: Path, bug: Bug | None, *options: str) -> _Result:
    with planted(bug) as environment, tempfile.TemporaryDirectory() as scratch:
        output, report = Path(scratch, "y.npz"), Path(scratch, "report.json")
        words = ["run", str(model), "--random", "0", "--check", "--engine", "native", *_SMALL_CHIP]
        words += ["-o", str(output), "--report", str(report), *options]
        command = [sys.executable, "-m", "anesim.cli", *words]
        done = subprocess.run(command, env=environment, cwd=scratch, capture_output=True, text=True)
        if done.returncode not in (0, 1) or "Traceback" in done.stderr:  # which proves nothing
            sys.exit(f"anesim could not run:\n{done.stdout}{done.stderr}")
        if not report.exists():
            return _Result(done.returncode, done.stderr.splitlines()[-1])
        saved = json.loads(report.read_text())
        said = "".join(f"{f['operators']}, {f['layer']!r}" for f in saved["findings"][:1])
        with np.load(output) as arrays:
            return _Result(done.returncode, said, arrays["scores"].tobytes(), saved["cycles"])
