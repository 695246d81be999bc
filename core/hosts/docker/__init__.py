"""Docker engines, however they are reached."""
