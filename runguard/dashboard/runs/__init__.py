"""The pages of runs and live sessions."""
