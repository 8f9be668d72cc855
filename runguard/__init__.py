"""RunGuard stops runaway AI agents."""

__version__ = "0.1.0"
