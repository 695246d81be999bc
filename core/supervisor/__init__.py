"""The one process for each state folder that owns the runs.

`server.py` is its life, `connection.py` serves one client, and `handlers/` has a function for each request.
A run's own life is in `core/runs/`.
"""
