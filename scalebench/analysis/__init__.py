"""Pure functions from what was observed to what is concluded. docs/method.md derives them."""
