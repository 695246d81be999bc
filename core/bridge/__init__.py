"""The tool bridge: an MCP server inside a target, whose tools run outside it."""
