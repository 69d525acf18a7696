"""Many two-class ridge fits to the same rows, a batch at a time."""
