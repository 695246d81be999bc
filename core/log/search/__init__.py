"""Searches a log. Each search has a process of its own, since a pattern can hold the GIL for ever."""
