"""spark-submit jobs/evaluate.py, with the arguments of `prefspark evaluate`."""

from prefspark.cli import main

main("evaluate")
