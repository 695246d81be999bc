"""The only way in to the supervisor.

`blocking.py` and `aio.py` send it typed requests, for threads and for event loops. `api/` is the public
Python API on top of them.
"""
