"""A namespace of a Kubernetes cluster. Nothing here can be imported without the extra `kubernetes`."""
