"""One row for each run, and what the rows say about limits."""
