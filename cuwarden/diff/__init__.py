"""Pairs the kernels of two builds, gives each pair a verdict and findings, and gates on them."""
