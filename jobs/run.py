"""spark-submit jobs/run.py, with the arguments of `prefspark run`."""

from prefspark.cli import main

main("run")
