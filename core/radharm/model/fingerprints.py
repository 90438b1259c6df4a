"""Names of `scope.training_rows`, for the modules that still import them from here."""

from radharm.model.scope.training_rows import row_fingerprints

__all__ = ["row_fingerprints"]
