"""Erasing a customer, a session or an app from the database. The `Eraser` puts the steps in order."""
