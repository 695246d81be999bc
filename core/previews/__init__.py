"""Previews: loopback ports of this machine, each of whose connections is carried to a server in a target."""
