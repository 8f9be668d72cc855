"""Loops that outlive a run: the same run again and again, in one session or across many."""
