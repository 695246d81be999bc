"""Records, requests and errors: what crosses the socket. No I/O."""
