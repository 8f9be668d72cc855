"""What every part uses. It imports nothing else of RunGuard."""
