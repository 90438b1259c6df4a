"""scikit-learn's estimator protocol, without its base classes.

Importing any part of scikit-learn takes longer than all the rest of `radharm apply`.
"""

from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from sklearn.utils import Tags


class Estimator:
    """Lets scikit-learn clone, tune and show a dataclass whose constructor takes its options."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the options by name, as scikit-learn's `clone` asks.

        Args:
            deep: Has no effect, since an option is never an estimator.

        Returns:
            Every option's value, as it was given.

        Example:
            >>> from radharm_plugins.correctors.combat import ComBat
            >>> ComBat(batch="site").get_params()["batch"]
            'site'
        """
        return {option.name: getattr(self, option.name) for option in fields(self) if option.init}  # type: ignore[arg-type]

    def set_params(self, **params: Any) -> Self:
        """Change options, as a search over parameters does.

        Args:
            **params: The new values by name. An unknown name is a `ValueError`.

        Returns:
            The same object.

        Example:
            >>> from radharm_plugins.correctors.combat import ComBat
            >>> ComBat(batch="site").set_params(batch="scanner")
            ComBat(batch='scanner')
        """
        known = self.get_params()
        for name, value in params.items():
            if name not in known:
                raise ValueError(f"Invalid parameter {name!r} for {self!r}. Valid ones are {sorted(known)}.")
            setattr(self, name, value)
        return self

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None, target_tags=TargetTags(required=False), transformer_tags=TransformerTags()
        )

    def __repr__(self) -> str:
        changed = []
        for option in sorted(fields(self), key=lambda option: option.name):  # type: ignore[arg-type]
            default = option.default if option.default_factory is MISSING else option.default_factory()
            if option.init and repr(getattr(self, option.name)) != repr(default):
                changed.append(f"{option.name}={getattr(self, option.name)!r}")
        return f"{type(self).__name__}({', '.join(changed)})"
