"""JSON, money, times and redaction. It imports nothing else of RunGuard."""
