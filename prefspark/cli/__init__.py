"""The command line. `jobs/*.py` and the `prefspark` command both start at `main`."""

from prefspark.cli.commands import main

__all__ = ["main"]
