"""The policy's form, and its preview."""
