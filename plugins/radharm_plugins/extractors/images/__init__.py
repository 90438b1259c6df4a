"""Normalising, resampling and filtering a scan before its features are computed."""
