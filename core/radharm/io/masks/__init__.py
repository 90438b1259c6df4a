"""Masks of every kind, and how their shapes become voxels of a scan."""
