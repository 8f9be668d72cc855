"""Searching trips, and looking into one."""
