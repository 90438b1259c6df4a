"""The database's tables, and all that opens the state of an earlier release."""
