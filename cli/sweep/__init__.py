"""`anesim sweep`: one program on a grid of configurations, into a table that can be resumed."""

from .cli import command

__all__ = ["command"]
