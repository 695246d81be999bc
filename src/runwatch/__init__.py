"""A terminal control plane for commands in containers."""

__version__ = "0.1.0"
__all__ = ["__version__"]
