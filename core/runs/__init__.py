"""The life of a run, from the request to its ending. docs/architecture.md tells it in order."""
