"""MCP and HTTP: thin layers over the client, with no rules of their own."""
