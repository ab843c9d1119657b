"""Numbers, lists and stack frames as people read them, and bytes as text."""
