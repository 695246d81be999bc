"""A run or a batch in the foreground: its stdin, its output, and the signals that stop it."""
