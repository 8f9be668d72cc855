"""Takes alerts from the queue, sends them, and retries."""
