"""Receiving objects by C-STORE."""
