"""From tasks as plain data to linked descriptors."""
