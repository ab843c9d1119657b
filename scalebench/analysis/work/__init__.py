"""Tells whether launches, and runs, did the same work. docs/compare.md has the rules."""
