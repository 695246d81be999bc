"""The built-in colour themes, as data."""
