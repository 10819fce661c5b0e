"""Coverage-guided fuzzing of every reader. Run it with `make fuzz`."""
