"""Measures a user's own training script from outside, by hooks in the process that runs it."""
