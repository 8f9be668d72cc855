"""What each app has been sending, and what is wrong with its wiring."""
