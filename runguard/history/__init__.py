"""What has happened: trips, runs and spend, and erasing them."""
