"""Exposing a port, and the list of previews that the Targets and Sandboxes tabs have."""
