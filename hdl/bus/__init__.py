"""The AXI ports, and what shares them."""
