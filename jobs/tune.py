"""spark-submit jobs/tune.py, with the arguments of `prefspark tune`."""

from prefspark.cli import main

main("tune")
