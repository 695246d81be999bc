"""The places where targets live: this machine, Docker and Podman engines, and Kubernetes namespaces.

Start with `base.py`, the contract that every kind of host implements, and `registry.py`, which knows the
hosts that a user has. Each kind of host has a folder of its own.
"""
