"""Widgets that several tabs share. They get data and post messages, and never call the supervisor."""
