from tests.proxy.conftest import app, proxied, upstream

__all__ = ["app", "proxied", "upstream"]
