"""Settings, logs, metrics and outgoing HTTP."""
