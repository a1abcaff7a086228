"""What keeps a node off the chip, or from running at all. Passes note each blocker and go on."""

from collections.abc import Iterable
from textwrap import shorten
from typing import NamedTuple

from ...hdl.errors import InputError

__all__ = ["Blocker", "Origin", "Refusal", "Unsupported", "group_blockers"]

_NAME_WIDTH = 80
_REASON_WIDTH = 240


class Origin(NamedTuple):
    """A node of the user's model, by the name and the operator that it has there."""

    name: str
    operator: str


class Unsupported(Exception):
    """A node breaks a limit: the M1's own if `m1_lacks` is set, and else only our compiler's."""

    def __init__(self, reason: str, *, m1_lacks: bool = False) -> None:
        super().__init__(reason)
        self.m1_lacks = m1_lacks


class Blocker(NamedTuple):
    operator: str
    node: str
    reason: str
    m1_lacks: bool = False

    @classmethod
    def of(cls, origin: Origin, error: Unsupported) -> "Blocker":
        return cls(origin.operator, origin.name, str(error), error.m1_lacks)

    @property
    def why(self) -> str:
        """The reason for giving the node to the host."""
        return f"{self.reason} [a limit of {'the M1' if self.m1_lacks else 'our compiler'}]"

    def __str__(self) -> str:
        name, operator = (repr(text[:_NAME_WIDTH]) for text in (self.node, self.operator))
        return f"{name} ({operator[1:-1]}): {shorten(self.reason, _REASON_WIDTH)}"


def group_blockers(blockers: Iterable[Blocker]) -> list[list[Blocker]]:
    """The blockers by operator, with one for each node."""
    groups: dict[str, dict[str, Blocker]] = {}
    for blocker in blockers:
        groups.setdefault(blocker.operator, {}).setdefault(blocker.node, blocker)
    return [list(group.values()) for group in groups.values()]


class Refusal(InputError):
    """Neither the chip nor the host can run some nodes. `lines` has one for each operator."""

    def __init__(self, blockers: Iterable[Blocker]) -> None:
        self.blockers = list(blockers)
        groups = group_blockers(self.blockers)
        count = sum(map(len, groups))
        lines = [f"{len(g)} nodes like {g[0]}" if len(g) > 1 else str(g[0]) for g in groups]
        head = f"cannot compile {count} node{'s' * (count > 1)}:"
        super().__init__(f"{head} {'; '.join(lines)}")
        self.lines = [head, *lines] if len(lines) > 1 else [str(self)]

    def __reduce__(self) -> tuple[type, tuple[list[Blocker]]]:
        return type(self), (self.blockers,)
