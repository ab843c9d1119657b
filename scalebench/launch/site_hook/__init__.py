"""This folder goes first on the PYTHONPATH of another launcher, so it holds nothing else."""
