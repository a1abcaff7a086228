"""The two ways in which `Model` gets a job done: on an RTL engine, or on the reference."""
