"""Pixel data: decoding its frames, and rescaling their stored values."""
