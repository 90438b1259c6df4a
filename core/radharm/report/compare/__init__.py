"""The report of `radharm compare`."""
