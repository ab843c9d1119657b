"""Starts ranks, watches them and ends them. Only the agent's process imports torch."""
