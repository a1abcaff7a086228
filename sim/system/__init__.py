"""The chip in its memory system, as an RTL engine simulates it."""
