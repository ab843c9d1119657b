"""Readers of real data. They read in place and write nothing."""
