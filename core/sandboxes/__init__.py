"""Sandboxes from request to removal, and their snapshots.

Start with lifecycle.py, which tells a sandbox's life in order. draft.py makes the record that it begins with,
live.py holds that record meanwhile, and manager.py holds all of them.
"""
