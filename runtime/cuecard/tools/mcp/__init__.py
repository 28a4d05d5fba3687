"""MCP servers as Tools.

The SDK is slow to import. `pool`, `served`, `connection` and `stdio` do without it until a server is needed.
"""
