"""What correctors of tables and of images share: checked options, learned state and a summary."""

from dataclasses import MISSING, Field, fields
from inspect import get_annotations
from typing import Any, ClassVar

from pydantic import ValidationError

from radharm.data.columns import patient_columns
from radharm.errors import InputError, PluginError
from radharm.options.roles import Role
from radharm.plugin.base import Plugin
from radharm.plugin.fitting.rows import Rows, refusal_counts
from radharm.plugin.registry import package_of
from radharm.plugin.step import checked_options


def is_state_name(name: str) -> bool:
    """Whether an attribute of this name holds something learned."""
    return name.endswith("_") and not name.startswith("_")


class FittedStep(Plugin):
    """A plugin that is fitted, and keeps what it learns in attributes that end in `_`.

    A class declares its state by setting `state_version` and annotating those attributes. The state is then
    checked on saving and on loading. Without `state_version`, all such attributes are stored unchecked.
    Each class of a hierarchy has its own version, so a base class can change without its subclasses.

    An option's attribute holds its checked value: `batch="site"` reads as `["site"]`. `options()` gives
    the very objects that were passed, as scikit-learn's `clone` demands.
    """

    kind = "corrector"
    #: Starts at 1. Raise it whenever the state's names or meaning change, and write `upgrade_state`.
    state_version: ClassVar[int]
    _state_annotations: ClassVar[dict[str, Any]]
    _wrong_options = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        cls._state_annotations = {}
        for name, hint in get_annotations(cls).items():
            if is_state_name(name) and "ClassVar" not in str(hint):
                cls._state_annotations[name] = hint
                # `= field(init=False)` only tells type checkers that the attribute is not an option.
                if isinstance(vars(cls).get(name), Field):
                    delattr(cls, name)
        super().__init_subclass__(**kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        """Check the options once the constructor has set the last, and whenever one is set again."""
        super().__setattr__(name, value)
        names = {option.name for option in fields(self)}
        if name in names:
            self._given_options = {**self.options(), name: value}
            if self._given_options.keys() == names:
                self._check_options()

    def __repr__(self) -> str:
        given, changed = self.options(), []
        for option in sorted(fields(self), key=lambda option: option.name):
            default = option.default if option.default_factory is MISSING else option.default_factory()
            if repr(given[option.name]) != repr(default):
                changed.append(f"{option.name}={given[option.name]!r}")
        return f"{type(self).__name__}({', '.join(changed)})"

    def options(self) -> dict[str, Any]:
        return dict(getattr(self, "_given_options", {}))

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert a state that an earlier version of this class stored. Do not call `super()`.

        Args:
            state: The stored attributes by name, with dataclasses as dicts. The base classes have
                already upgraded theirs.
            version: The `state_version` that stored it; 1 if the class had none.

        Returns:
            The state as this class declares it today.

        Example:
            >>> import numpy as np, radharm
            >>> class Shift(radharm.BatchCorrector):
            ...     state_version = 2
            ...     shift_: np.ndarray
            ...     @classmethod
            ...     def upgrade_state(cls, state, version):
            ...         state["shift_"] = -state.pop("offset_")
            ...         return state
        """
        return state

    def prepare_fit(self, rows: Rows) -> None:
        """Note what `check_rows` needs of the training rows. Those that you refuse are not learned from."""

    def check_rows(self, rows: Rows) -> None:
        """Refuse the rows that cannot be corrected and mark doubtful ones. Runs before `learn` and `correct`.

        Args:
            rows: The table's rows, or one for each scan. Refused rows reach neither method.

        Example:
            >>> import numpy as np, radharm
            >>> class Mine(radharm.Corrector):
            ...     def check_rows(self, rows):
            ...         super().check_rows(rows)
            ...         rows.refuse(np.isnan(rows.numbers("age")), "age is missing")
        """

    def columns_needed(self) -> list[str]:
        """Name the columns, other than features, that a row or scan must have to be corrected."""
        return []

    def findings(self) -> list[str]:
        """Give the lines that this method adds to `summary`, and so to `radharm describe`."""
        return []

    def _check_options(self) -> None:
        """Put the checked options into their attributes. scikit-learn allows no error before `fit`."""
        try:
            vars(self).update(checked_options(self))
            self._wrong_options = ""
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
            self._wrong_options = "; ".join(faults)

    def _start_fit(self) -> None:
        self._check_options()  # The caller may have changed a list since passing it.
        self._require_valid_options()
        labelled = self.role_columns(Role.BATCH, Role.COVARIATES, Role.PREDICTORS, Role.PROTOCOL)
        for name in [*patient_columns(labelled), *(name for name in labelled if name.endswith("_uid"))]:
            advice = "name it in `subject`" if "subject" in self.options() else "leave it out"
            raise InputError(
                f"{self.name} would store the IDs in {name!r} as labels. If they name patients or scans, "
                f"{advice}. If they name scanners, give the column another name."
            )

    def _require_valid_options(self) -> None:
        if self._wrong_options:
            raise InputError(f"{self.name} has a wrong option. {self._wrong_options}")

    def _summary(self, headline: str, unit: str, left_out: dict[str, int]) -> str:
        """The lines that every summary starts with. `unit` is `rows` or `scans`."""
        lines = [f"{self.name}: {headline}", *self.findings()]
        lines += [f"{unit} left out of the fit ({count}): {reason}" for reason, count in left_out.items()]
        return "\n  ".join(lines)

    def _too_little_data(self, problem: str, rows: Rows) -> InputError:
        reasons = [f" Left out ({count}): {reason}." for reason, count in refusal_counts(rows).items()]
        return InputError(f"{self.name} {problem}.{''.join(reasons[:4])}")

    def _wrong_result(self, returned: str, expected: str) -> PluginError:
        return PluginError(
            f"The corrector {self.name!r} of the package {package_of(type(self))} "
            f"returned {returned}; `correct` must return {expected}."
        )
