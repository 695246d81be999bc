"""A namespace of a Kubernetes cluster as a host. `host.py` is the way in.

Nothing here can be imported without the extra `kubernetes`, so only `kinds.py` does that, and lazily.
"""
