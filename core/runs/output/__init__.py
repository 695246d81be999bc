"""The way from a stream's bytes to the log: secrets masked, the cap applied."""
