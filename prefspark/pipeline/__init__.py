"""The steps, from DataFrames to DataFrames, and the jobs that store their results."""
