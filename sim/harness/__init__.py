"""What surrounds a design in a simulation: its clock, its memory and its signals' names."""
