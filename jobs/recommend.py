"""spark-submit jobs/recommend.py, with the arguments of `prefspark recommend`."""

from prefspark.cli import main

main("recommend")
