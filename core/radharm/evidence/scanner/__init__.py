"""How much of the scanner a table shows."""
