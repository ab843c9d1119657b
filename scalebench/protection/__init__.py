"""Keeps a job from changing the user's files, by an overlay or else by Landlock. No torch."""
