"""Matrices cut into blocks, and the join that brings blocks together."""
