"""Asking the PACS for series, by C-FIND and C-MOVE."""
