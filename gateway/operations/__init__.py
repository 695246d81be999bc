"""The operations that MCP and HTTP both offer. Each raises RunwatchError, and knows no transport.

A docstring on a struct here would be sent to callers in its schema, so most structs have none.
"""
