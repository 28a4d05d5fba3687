"""MCP servers as Tools. The SDK is slow to import, so only `client` does, once a server is needed."""
