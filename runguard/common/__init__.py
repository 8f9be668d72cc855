"""Shared utilities. This package imports no other part of RunGuard."""
