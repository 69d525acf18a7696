"""Losses, penalties and norms: values, derivatives and duals."""
