"""Judging a node's state and its scanners, for `radharm status`, the page and the metrics."""
