"""The steps, as functions from DataFrames to DataFrames. They know nothing of stored runs."""
