"""The handlers. Each module here is loaded, and registers its own with `handles`."""
