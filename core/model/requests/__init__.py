"""One typed request for each operation, in a file named as its handlers' is."""
