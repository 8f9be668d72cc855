"""Spend by app, day, model and customer."""
