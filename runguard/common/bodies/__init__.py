"""Reading JSON, forms and event streams, in bounded time and memory."""
