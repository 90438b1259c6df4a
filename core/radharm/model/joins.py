"""Names of `reading`, for the modules that still import them from here."""

from radharm.model.reading import found_joins, near_inputs, possible_tables

__all__ = ["found_joins", "near_inputs", "possible_tables"]
