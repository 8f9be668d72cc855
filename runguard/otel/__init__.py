"""Reads OpenTelemetry spans as steps for the engine. The traces door and `replay` share it."""
