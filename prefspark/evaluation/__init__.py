"""Splits, metrics and comparisons, and the searches that are built on them."""
