"""Reading scan parameters from headers, by each vendor's rules."""
