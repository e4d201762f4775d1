"""spark-submit jobs/show.py, with the arguments of `prefspark show`."""

from prefspark.cli import main

main("show")
