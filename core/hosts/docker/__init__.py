"""Docker and Podman engines, reached by a Unix socket, by TCP or over SSH.

`host.py` is the way in. Requests go through `api.py` and `http.py` to a `link.py`, which `dialers.py` opens.
"""
