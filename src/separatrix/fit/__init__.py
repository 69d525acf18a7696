"""What every fit goes through, from a spec and data to a model with its certificate."""
