"""A run in the foreground: its stdin, its output, and the signals that stop it."""
