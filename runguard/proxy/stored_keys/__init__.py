"""Requests that go out with the account's stored key, which all of its apps share."""
