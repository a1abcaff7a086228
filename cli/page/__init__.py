"""The page of a run: one HTML file that needs nothing else. docs/tour.md shows how to read it."""

import json
import re
from collections.abc import Callable
from importlib.resources import files
from os import PathLike
from typing import Any

from ...hdl.config import GRANULE_BYTES, LINE_BYTES, Config
from ...sim.model import Run
from ...sim.simulator.engines import Engine
from ...toolchain.formats.files import replacing
from ...toolchain.formats.program import Program
from . import content
from .follower import Follower
from .frames import Frames
from .journey import journey

__all__ = ["Page"]


class Page:
    """Give it to `Model.run` as the `observer`, and then `write` it.

    `progress` is called with the cycles since the doorbell, in every frame.
    """

    def __init__(
        self, program: Program, config: Config, progress: Callable[[int], None] = lambda _: None
    ) -> None:
        self._tasks = program.tasks()
        self._frames, self._follower = Frames(self._tasks, config, progress), Follower(config)
        self.signals = [*self._frames.signals, *self._follower.signals]

    def attach(self, engine: Engine) -> None:
        self._frames.attach(engine)
        self._follower.attach(engine)

    def write(self, path: str | PathLike[str], run: Run, *, title: str) -> None:
        # With no "<" in the data, no name can end the element that holds it.
        data = json.dumps(self._data(run, title), separators=(",", ":"), allow_nan=False)
        parts = {"run.json": data.replace("<", "\\u003c")}
        text = re.sub(
            r"\{\{(\S+)\}\}", lambda m: parts.get(m[1]) or _read(m[1]), _read("page.html")
        )
        with replacing(path) as file:
            file.write(text.encode())

    def _data(self, run: Run, title: str) -> dict[str, Any]:
        report, config, frames = run.report, run.report.config, self._frames
        check = report.judgement.check
        total, writes = self._follower.most_telling(), self._follower.writes
        changes = "".join(f", {name}={value}" for name, value in config.departures().items())
        return {
            "title": title,
            "origin": f"Recorded from the RTL of {config.cores} cores × {config.lanes} lanes, on "
            f"the {report.engine} engine (profile {report.profile}{changes}).",
            "verdict": report.headline,
            "figures": content.figures(report),
            "findings": content.findings(check) if check else [],
            "chip": {"cores": config.cores, "lanes": config.lanes},
            "bytes": {"line": LINE_BYTES, "granule": GRANULE_BYTES},
            "firstCycle": frames.first_cycle,
            "stride": frames.stride,
            "frames": frames.columns(),
            "journey": total and journey(total, self._tasks[total.task], writes[total.task]),
            "layers": content.layers(report, check),
            "roofline": content.roofline(report),
            "energy": content.energy(report),
            "assumptions": list(report.assumptions),
            **content.descriptors(report, self._tasks),
        }


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
