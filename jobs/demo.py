"""spark-submit jobs/demo.py, with the arguments of `prefspark demo`."""

from prefspark.cli import main

main("demo")
