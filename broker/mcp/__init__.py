"""The gate in front of MCP servers. Everything here needs the `mcp` extra."""
