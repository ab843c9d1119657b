"""Draws results. Nothing here measures or concludes."""
