"""A request becomes a plan, and the plan becomes launches."""
