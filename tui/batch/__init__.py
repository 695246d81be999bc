"""The summary of a batch."""
