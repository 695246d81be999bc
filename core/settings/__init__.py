"""Reads config.toml, whose keys are the fields of `Settings`, and keeps the saved commands."""
