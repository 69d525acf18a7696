"""Softmax regression on curves, levels and pairs, which held-out loss chooses."""
