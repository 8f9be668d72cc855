"""Erasing a customer, a session or an app from the database. `runtime.eraser` puts the steps in order."""
