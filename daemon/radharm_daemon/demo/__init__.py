"""`radharm demo`."""
