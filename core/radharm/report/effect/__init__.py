"""The scanner's effect, in the reports of `run` and `audit`."""
