"""The methods text, for a paper."""
