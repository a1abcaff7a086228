"""The `anesim` command."""
