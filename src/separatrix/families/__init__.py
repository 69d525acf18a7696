"""The model families. Each states its problem as a `Spec`, and chooses a method for it."""
