"""Previews: loopback ports of this machine whose connections are forwarded to a server in a target."""
