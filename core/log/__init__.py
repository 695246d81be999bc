"""A run's log: its numbered, append-only events. `format.py` describes the files."""
