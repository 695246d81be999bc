"""Sandboxes from request to removal, and their snapshots."""
