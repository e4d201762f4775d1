"""The output folder: runs, their records, locks, and publishing."""
