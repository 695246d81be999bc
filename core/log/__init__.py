"""A run's numbered, append-only events. docs/architecture.md describes the files."""
