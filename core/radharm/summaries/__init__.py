"""Sums that a hospital can share in place of its rows: making them, their file, and fitting from them."""
