"""Working out which cases the received series give, and when each may start."""
