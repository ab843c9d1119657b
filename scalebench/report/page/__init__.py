"""The HTML page: one file, with no script and nothing to fetch."""
