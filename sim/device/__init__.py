"""The host's side of the chip: its memory, its registers and the driver."""
