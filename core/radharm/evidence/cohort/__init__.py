"""A table made ready for evaluation: its features, subjects, scan parameters and outcome."""
