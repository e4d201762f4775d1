"""Algorithms, signals, and the scorers that they make. Models know no paths and no ids."""
