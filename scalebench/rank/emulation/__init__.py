"""What stands in for the other ranks under --emulate: their collectives and their readers."""
