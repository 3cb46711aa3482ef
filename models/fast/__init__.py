"""Faster ways to the same predictions: the same weights and the same sums, up to rounding."""
