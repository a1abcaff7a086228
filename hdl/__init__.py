"""The chip."""
