"""Proposing a config from the data: what differs, what to do about it, and why."""
