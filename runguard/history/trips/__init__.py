"""Storing, searching and counting trips."""
