"""Training to a target: validation, a script's printed score, and when to stop."""
