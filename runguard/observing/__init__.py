"""Judges and charges what spans tell of, after it has happened. Nothing here refuses or halts."""
