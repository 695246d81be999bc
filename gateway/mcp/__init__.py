"""The MCP tools, for any transport."""
