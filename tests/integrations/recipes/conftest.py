from tests.integrations.flowise.conftest import model, server

__all__ = ["model", "server"]
