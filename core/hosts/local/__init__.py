"""The host `local`: processes on this machine, isolated by bubblewrap where that works.

`host.py` is the way in.
"""
