"""The rules of `diff`."""
