"""What random jobs have left out: legal values of fields, and pairs of modes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from ...hdl.registers import FIELDS, Evidence
from ..coverage.report import spans
from .features import are_alternatives, features
from .job import RandomJob, ignored

__all__ = ["Gaps"]

_FEW = 32  # of a field with more legal values, only those above the largest are reported
_INDEX = re.compile(r"\[\d+\]")
# The others do nothing in the chip, or hold floating-point numbers.
_FIELDS = {
    path: field
    for path, field in FIELDS.items()
    if field.evidence not in (Evidence.UNKNOWN, Evidence.NAMED) and not field.floating
}


class Gaps:
    """A value counts only in a task that uses its field. The modes are the tasks' `features`."""

    def __init__(self) -> None:
        self._values: defaultdict[str, set[int]] = defaultdict(set)
        self._modes: defaultdict[type, set[str]] = defaultdict(set)  # of each engine's tasks
        self._pairs: set[tuple[str, str]] = set()

    def note(self, job: RandomJob) -> None:
        for descriptor, task in zip(job.program.tasks()[job.first :], job.tasks, strict=False):
            unused = tuple(ignored(task))
            for path in (path for path in _FIELDS if not path.startswith(unused)):
                self._values[_INDEX.sub("", path)].add(descriptor[path])
            modes = sorted(features(task, job.config))
            self._modes[type(task)].update(modes)
            self._pairs.update(itertools.combinations(modes, 2))

    def values(self) -> Iterator[str]:
        """A line for each field with legal values that were never drawn."""
        for path, field in {_INDEX.sub("", path): f for path, f in _FIELDS.items()}.items():
            if not (drawn := self._values[path]):
                yield f"{path}: any"
            elif len(field.legal) > _FEW:
                if max(drawn) < field.maximum:
                    yield f"{path}: {max(drawn) + field.step}-{field.maximum}"
            elif missing := [value for value in field.legal if value not in drawn]:
                names = field.values and ", ".join(field.values(value).name for value in missing)
                yield f"{path}: {names or spans(missing)}"

    def pairs(self) -> Iterator[str]:
        """A line for each mode, with the later ones of its engine that it never met.

        Alternatives, such as two kinds of padding, are left out. Other illegal pairs are not.
        """
        engines = (sorted(modes) for modes in self._modes.values())
        possible = {pair for modes in engines for pair in itertools.combinations(modes, 2)}
        missing = sorted(pair for pair in possible - self._pairs if not are_alternatives(*pair))
        for first, pairs in itertools.groupby(missing, lambda pair: pair[0]):
            yield f"{first}: {', '.join(second for _, second in pairs)}"
