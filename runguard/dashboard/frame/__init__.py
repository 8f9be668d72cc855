"""What every page has: signing in, forms, and saying what is unavailable."""
