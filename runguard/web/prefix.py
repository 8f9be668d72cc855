"""Serving under a path prefix, such as https://example.com/runguard."""

from contextvars import ContextVar

# What the visitor's browser puts before each of our paths. Set for each request for a page.
ROOT: ContextVar[str] = ContextVar("root", default="")
