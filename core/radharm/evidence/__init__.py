"""Whether harmonization helped: `audit` measures the scanner in a table, `compare` ranks methods."""
