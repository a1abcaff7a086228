"""The loop nest of a convolution, which feeds and drains the cores."""
