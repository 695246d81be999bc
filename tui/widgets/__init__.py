"""Widgets get data and post messages. They make no calls."""
