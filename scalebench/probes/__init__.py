"""Readings of the machine: one module per outside library. What cannot be read is None."""
