"""`runwatch serve`: the HTTP API and its streams, and MCP over HTTP."""
