"""Scoring candidate chains on held-out subjects or sites, for `compare`."""
