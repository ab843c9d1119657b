"""Flags in, exit code out. Commands import what they need on use, so that --help is instant."""
