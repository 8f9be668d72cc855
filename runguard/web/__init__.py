"""The HTTP server: the API, the proxy's and hooks' routes, and the dashboard."""
