"""The command line. `main.py` is its entry point, and `root.py` lists its commands."""
