"""PET: from stored values to body-weight SUV by IBSI's rules, and the scan's parameters."""
