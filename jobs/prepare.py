"""spark-submit jobs/prepare.py, with the arguments of `prefspark prepare`."""

from prefspark.cli import main

main("prepare")
