"""The Targets tab, and the tree of targets that the Runs tab shares with it."""
