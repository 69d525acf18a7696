"""Frozen predictors."""
