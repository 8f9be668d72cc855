"""The HTTP server. No other package knows uvicorn."""
