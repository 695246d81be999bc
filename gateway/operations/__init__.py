"""What MCP and HTTP both offer, over the async client. Each raises RunwatchError, and knows no transport."""
