"""Finds and runs NVIDIA's programs. No other package starts a process."""
