"""The lazy objects that `load` returns."""
