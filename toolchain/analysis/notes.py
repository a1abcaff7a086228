"""What the compiler had to say of a program."""

import warnings

from ..formats.split import AnyProgram

__all__ = ["warn_of_notes"]

_WARNINGS = 3  # further notes are only counted


def warn_of_notes(program: AnyProgram) -> None:
    notes = program.metadata.get("notes")
    if not isinstance(notes, list):
        return
    for note in notes[:_WARNINGS]:
        warnings.warn(str(note), stacklevel=3)
    if more := len(notes[_WARNINGS:]):
        warnings.warn(f"{more} more nodes have notes like these", stacklevel=3)
