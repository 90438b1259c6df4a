"""Names of `scope.rules`, for the modules that still import them from here."""

from radharm.model.scope.rules import explaining_absent_features, rules_of, with_rules_of

__all__ = ["explaining_absent_features", "rules_of", "with_rules_of"]
