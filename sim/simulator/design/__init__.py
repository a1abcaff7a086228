"""A design as the engines see it: its clock domain and the names of its signals."""
