"""Counts what was trained on: on one rank from its forward passes, and then over the ranks."""
