"""A table's groups: the modalities or sequences that are fitted and judged each by itself."""
