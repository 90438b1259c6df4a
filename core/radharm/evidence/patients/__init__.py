"""How the batches' patients differ, and whether a correction takes that for the scanner."""
