"""The plugin contracts as runnable checks.

@pytest.mark.parametrize("check", checks_for(MyCorrector(batch="acq_kernel")), ids=str)
def test_contract(check):
    check()
"""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from radharm.correction.corrector import Corrector
from radharm.plugin.augmenter import ImageAugmenter, TableAugmenter
from radharm.plugin.base import Plugin
from radharm.plugin.extractor import Extractor
from radharm.testing import augmenters, correctors, declaration, extractors
from radharm.testing.examples import Example, example_dicom, example_result, example_scan, example_table

__all__ = [
    "Check",
    "ContractError",
    "Example",
    "check_plugin",
    "checks_for",
    "example_dicom",
    "example_result",
    "example_scan",
    "example_table",
]

_RULES: dict[type, Sequence[Callable[[Any, Any], None]]] = {
    Plugin: declaration.RULES,
    Corrector: correctors.RULES,
    Extractor: extractors.RULES,
    ImageAugmenter: augmenters.IMAGE_RULES,
    TableAugmenter: augmenters.TABLE_RULES,
}


class ContractError(AssertionError):
    """A plugin broke the rule that the message names."""


@dataclass(frozen=True)
class Check:
    """One rule for one plugin. Calling it runs the rule on copies of the plugin and the data."""

    rule: Callable[[Any, Any], None]
    plugin: Plugin
    data: pd.DataFrame | Example | None

    def __str__(self) -> str:
        return self.rule.__name__

    def __call__(self) -> None:
        if self.data is not None:
            data = copy.deepcopy(self.data)
        else:
            data = example_table() if isinstance(self.plugin, Corrector | TableAugmenter) else example_scan()
        try:
            self.rule(declaration.fresh(self.plugin), data)
        except Exception as error:
            detail = error if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
            raise ContractError(
                f"{type(self.plugin).__name__} fails {self}. {self.rule.__doc__} Found: {detail}"
            ) from error


def checks_for(
    plugin: Plugin, data: pd.DataFrame | Example | None = None, skip: Collection[str] = ()
) -> list[Check]:
    """The checks of a plugin's kind, less those named in `skip`.

    They run on `data`: by default `example_table()` or `example_scan()`, whichever the plugin works on.
    """
    if not isinstance(plugin, Plugin):
        raise TypeError(f"Pass a plugin with its options, such as Mine(batch='acq_kernel'), not {plugin!r}.")
    rules = [rule for kind, rules in _RULES.items() if isinstance(plugin, kind) for rule in rules]
    return [Check(rule, plugin, data) for rule in rules if rule.__name__ not in skip]


def check_plugin(
    plugin: Plugin, data: pd.DataFrame | Example | None = None, skip: Collection[str] = ()
) -> None:
    """Run every check, and raise one `ContractError` that lists the broken rules."""
    # One crash, such as from a typo, breaks many rules alike. It is told once.
    faults: dict[str, str] = {}
    for check in checks_for(plugin, data, skip):
        try:
            check()
        except ContractError as error:
            crash = not isinstance(error.__cause__, AssertionError)
            faults.setdefault(str(error.__cause__ if crash else check), str(error))
    if faults:
        raise ContractError("\n".join(faults.values()))
