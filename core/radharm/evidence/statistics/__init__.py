"""Statistics and learners on plain arrays."""
