# The model of cards that name none. Without this, it is that of the first provider whose key is set.
# default_model: sonnet

# MCP servers, for cards to name in `servers`.
# mcp:
#   servers:
#     files:
#       target: npx -y @modelcontextprotocol/server-filesystem .

# Keys go in the environment, or in fast-agent.secrets.yaml beside this file.
