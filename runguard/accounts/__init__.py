"""Keys and policies in memory, the rate limit, and what each app has been sending."""
