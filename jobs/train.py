"""spark-submit jobs/train.py, with the arguments of `prefspark train`."""

from prefspark.cli import main

main("train")
