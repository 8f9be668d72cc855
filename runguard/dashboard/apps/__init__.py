"""The pages of an app's set-up, keys, channels and data, and of the team."""
