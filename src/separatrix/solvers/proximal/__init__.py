"""Objectives with an L1 term."""
