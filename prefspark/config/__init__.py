"""The settings: their names and limits, and how they are read."""
