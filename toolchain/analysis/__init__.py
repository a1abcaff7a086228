"""What a program says of itself, without running it."""
