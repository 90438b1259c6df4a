"""How a node and its scanners are doing, and what needs attention."""
