"""MCP servers as Tools.

The SDK is slow to import. `pool`, `served`, `connection` and `stdio` do without it until a server is needed.
"""

import logging

# Without a handler, what the SDK logs would be printed with its traceback. We report failures ourselves.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
