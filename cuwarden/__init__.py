"""Static analysis of NVIDIA GPU code."""
