"""Plants realistic bugs in the RTL, to show that the tests catch them."""
