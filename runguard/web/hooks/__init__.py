"""Doors that speak other tools' own protocols."""
