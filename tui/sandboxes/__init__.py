"""The Sandboxes tab."""
