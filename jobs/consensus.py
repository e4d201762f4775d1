"""spark-submit jobs/consensus.py, with the arguments of `prefspark consensus`."""

from prefspark.cli import main

main("consensus")
