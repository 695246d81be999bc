"""Where targets live: this machine, and Docker engines by socket, TLS or SSH."""
