"""The rules that find a loop."""
