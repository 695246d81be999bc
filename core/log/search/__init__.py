"""Searches a log, in a process of its own: a pattern can take for ever, and holds the GIL meanwhile."""
