"""The way from a stream's bytes to the log: marks out, secrets masked, the cap applied."""
