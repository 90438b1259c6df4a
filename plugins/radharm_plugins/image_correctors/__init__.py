"""The built-in image correctors."""
