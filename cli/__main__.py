"""`python -m anesim.cli` is the `anesim` command."""

from .main import main

if __name__ == "__main__":
    raise SystemExit(main())
