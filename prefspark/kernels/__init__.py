"""Compiled loops. They take and return arrays, and know nothing of Spark."""
