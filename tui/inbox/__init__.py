"""The runs that wait for approval."""
