"""Where targets live: this machine, engines by socket, TLS or SSH, and Kubernetes namespaces."""
