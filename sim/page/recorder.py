"""What a page shows beyond a report: the chip cycle by cycle, one number, and the descriptors."""

from collections.abc import Callable
from typing import Any

from ...hdl.config import GRANULE_BYTES, LINE_BYTES, Config
from ...hdl.registers import FIELDS
from ...toolchain.analysis.disasm import format_value
from ...toolchain.analysis.review import Review
from ...toolchain.formats.split import AnyProgram
from ..simulator.engines import Engine
from .follower import Follower
from .frames import Frames
from .journey import journey

__all__ = ["Recorder"]


class Recorder:
    """Give it to one `Model.run` as the `observer`, and then to `run_page`.

    `progress` is called in every frame, with the cycles that the jobs have taken so far.
    """

    def __init__(
        self, program: AnyProgram, config: Config, progress: Callable[[int], None] = lambda _: None
    ) -> None:
        jobs = [Review(job).tasks for job in program.jobs]
        self._config, self._tasks = config, [task for job in jobs for task in job]
        self._frames, self._follower = Frames(jobs, config, progress), Follower(config)
        self.signals = [*self._frames.signals, *self._follower.signals]

    def attach(self, engine: Engine) -> None:
        self._frames.attach(engine)
        self._follower.attach(engine)

    @property
    def cycles(self) -> int:
        """How many it has recorded."""
        return self._frames.cycles

    def data(self) -> dict[str, Any]:
        total, writes = self._follower.most_telling(), self._follower.writes
        return {
            "chip": {"cores": self._config.cores, "lanes": self._config.lanes},
            "bytes": {"line": LINE_BYTES, "granule": GRANULE_BYTES},
            "doorbells": self._frames.doorbells,
            "stride": self._frames.stride,
            "frames": self._frames.columns(),
            "journey": total and journey(total, self._tasks[total.task], writes[total.task]),
            "descriptors": self._descriptors(),
        }

    def _descriptors(self) -> dict[str, Any]:
        """The fields that are not zero. Tasks have much in common, so they refer to one list."""
        settings: dict[tuple[str, int], int] = {}
        listed = []
        for task in self._tasks:
            words = task.registers()
            values = ((path, f.extract(words.get(f.address, 0))) for path, f in FIELDS.items())
            listed.append([settings.setdefault(pair, len(settings)) for pair in values if pair[1]])
        return {
            "tasks": listed,
            "settings": [(path, format_value(FIELDS[path], value)) for path, value in settings],
            "meanings": {path: FIELDS[path].meaning for path, _ in settings},
        }
