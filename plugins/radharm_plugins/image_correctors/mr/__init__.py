"""The image correctors for MR."""
