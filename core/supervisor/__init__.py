"""The one process for each state folder that owns the runs."""
