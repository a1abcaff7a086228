"""Running the chip."""
