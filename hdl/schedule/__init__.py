"""From task registers to a running task."""
