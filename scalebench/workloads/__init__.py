"""Built-in models and their data. Only `catalog` and `synthetic_jpeg` load without torch."""
