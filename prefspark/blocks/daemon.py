"""Spark's daemon for Python workers on a local master. They are forked from it ready to work."""

import runpy
import sys

if __name__ == "__main__":
    # Spark puts a zip of its sources before the installed pyspark, and a zip is compiled anew.
    sys.path[:] = [each for each in sys.path if not each.endswith(("pyspark.zip", ".jar"))]
    import pyspark.worker  # noqa: F401

    from prefspark.blocks import worker
    from prefspark.blocks.spark import distributed  # noqa: F401

    worker.wake()
    runpy.run_module("pyspark.daemon", run_name="__main__")
