"""From a spec and data to a model with its certificate."""
