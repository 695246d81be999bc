"""The supervisor's side of the runner, the small C program in `runner/` that holds a run in its target.

`boot.py` starts one, `link.py` talks to it in the messages of `protocol.py`, and `pool.py` reuses it.
"""
