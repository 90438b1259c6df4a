"""The things that every layer speaks of: scans and ROIs, columns and labels, and modalities."""
