"""Blocks on Spark. Nothing else under `blocks` imports it."""
