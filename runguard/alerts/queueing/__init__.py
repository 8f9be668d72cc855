"""Which trips and caps become alerts, and which are folded into summaries."""
