"""Fixtures for real engines."""
