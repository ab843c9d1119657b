"""The built-in models and their data. Importing this package imports no torch."""
