"""The MCP and HTTP front ends. They are thin layers over the client, and decide nothing about access."""
