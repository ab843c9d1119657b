"""Other programs' text becomes records. Nothing here concludes, or writes a run."""
