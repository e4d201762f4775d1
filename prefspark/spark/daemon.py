"""Spark's daemon for Python workers, on the installed pyspark.

Spark puts a zip of its sources first on the path, which every worker would compile anew.
"""

import runpy
import sys

if __name__ == "__main__":
    sys.path[:] = [each for each in sys.path if not each.endswith(("pyspark.zip", ".jar"))]
    runpy.run_module("pyspark.daemon", run_name="__main__")
