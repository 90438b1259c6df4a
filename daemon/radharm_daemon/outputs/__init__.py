"""How results leave the node: as a table, or as reports to a PACS."""
