"""One task a file: each prepares a problem, picks its solver and returns a model."""
