"""The search for a separator or a witness."""
