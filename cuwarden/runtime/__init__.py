"""Launch files, the two devices that run them, and timing."""
