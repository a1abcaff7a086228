"""One of the sixteen multiply-accumulate cores."""
