"""The C that the `native` engine builds for a component, for those who want to read it."""

from .simulator.native import translate

__all__ = ["translate"]
