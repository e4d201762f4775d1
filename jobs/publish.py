"""spark-submit jobs/publish.py, with the arguments of `prefspark publish`."""

from prefspark.cli import main

main("publish")
