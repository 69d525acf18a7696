"""Compiled loops. Importing any module here starts Numba, so callers import them on first use."""
