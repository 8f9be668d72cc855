"""The model proxy: it reads a conversation's tool calls, asks the guard, and relays to the provider."""
