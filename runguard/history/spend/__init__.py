"""Spend by app, time, key, model and customer, and its spikes."""
