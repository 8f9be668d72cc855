"""The MCP gateway, over HTTP and over standard input and output."""
