"""A program and its parts, as they lie in memory."""
