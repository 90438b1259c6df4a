"""The plugin contracts as runnable checks, and simulated data to run them on."""

import copy
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from radharm.plugin.augmenter import ImageAugmenter, TableAugmenter
from radharm.plugin.base import Plugin
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.extractor import Extractor
from radharm.plugin.image_correctors.image_corrector import ImageCorrector
from radharm.plugin.image_correctors.scans import Scans
from radharm.plugin.output import Output, Result
from radharm.plugin.segmenter import Segmenter
from radharm.testing import (
    augmenters,
    correctors,
    declaration,
    extractors,
    image_correctors,
    outputs,
    segmenters,
)
from radharm.testing.examples import (
    Example,
    example_dicom,
    example_result,
    example_scan,
    example_scans,
    example_table,
)

__all__ = [
    "Check",
    "ContractError",
    "Example",
    "check_plugin",
    "checks_for",
    "example_dicom",
    "example_result",
    "example_scan",
    "example_scans",
    "example_table",
]

_RULES: dict[type, Sequence[Callable[[Any, Any], None]]] = {
    Plugin: declaration.RULES,
    Corrector: correctors.RULES,
    ImageCorrector: image_correctors.RULES,
    Extractor: extractors.RULES,
    ImageAugmenter: augmenters.IMAGE_RULES,
    TableAugmenter: augmenters.TABLE_RULES,
    Segmenter: segmenters.RULES,
    Output: outputs.RULES,
}

CheckData: TypeAlias = pd.DataFrame | Example | Scans | Result | None


class ContractError(AssertionError):
    """A plugin broke the rule that the message names.

    Example:
        >>> from radharm import Extractor
        >>> from radharm.testing import checks_for
        >>> checks_for(Extractor())[0]()
        Traceback (most recent call last):
        radharm.testing.ContractError: Extractor fails has_a_name. ...
    """


@dataclass(frozen=True)
class Check:
    """One rule for one plugin, as `checks_for` gives it. Call it to run the rule; `str` gives its name.

    Args:
        rule: The function that checks the rule. It gets copies of the plugin and the data.
        plugin: The plugin to check.
        data: What to check it on, or None for simulated data.

    Example:
        >>> from radharm.testing import checks_for
        >>> from radharm_plugins.correctors.combat import ComBat
        >>> check = checks_for(ComBat(batch="acq_kernel"))[0]
        >>> str(check)
        'has_a_name'
        >>> check()
    """

    rule: Callable[[Any, Any], None]
    plugin: Plugin
    data: CheckData

    def __str__(self) -> str:
        return self.rule.__name__

    def __call__(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            data = self._copy_of_data(folder)
            try:
                self.rule(declaration.fresh(self.plugin), data)
            except Exception as error:
                finding = str(error)
                if not isinstance(error, AssertionError):
                    finding = f"{type(error).__name__}: {error}"
                raise ContractError(
                    f"{type(self.plugin).__name__} fails {self}. {self.rule.__doc__} Found: {finding}"
                ) from error

    def _copy_of_data(self, folder: str) -> CheckData:
        if self.rule in declaration.RULES:
            return None
        if isinstance(self.data, Result):
            return outputs.copy_result(self.data, folder)
        if self.data is not None:
            return copy.deepcopy(self.data)
        if isinstance(self.plugin, Corrector | TableAugmenter):
            return example_table()
        if isinstance(self.plugin, ImageCorrector):
            return example_scans()
        if isinstance(self.plugin, Output):
            return example_result(folder)
        return example_scan()


def checks_for(plugin: Plugin, data: CheckData = None, skip: Collection[str] = ()) -> list[Check]:
    """List the checks for a plugin's kind, to parametrize a test with.

    The checks of an output really deliver simulated results, so point it at a place that is meant for tests.

    Args:
        plugin: The plugin, with its options.
        data: What to run it on. By default `example_table()`, `example_scan()`, `example_scans()` or
            `example_result()`.
        skip: The names of rules to leave out.

    Returns:
        One check for each rule. Calling it raises `ContractError` if the rule is broken.

    Example:
        >>> import pytest
        >>> from radharm.testing import checks_for
        >>> from radharm_plugins.correctors.combat import ComBat
        >>> @pytest.mark.parametrize("check", checks_for(ComBat(batch="acq_kernel")), ids=str)
        ... def test_contract(check):
        ...     check()
    """
    if not isinstance(plugin, Plugin):
        raise TypeError(f"Pass a plugin with its options, such as Mine(batch='acq_kernel'), not {plugin!r}.")
    checks = []
    for kind, rules in _RULES.items():
        if isinstance(plugin, kind):
            checks += [Check(rule, plugin, data) for rule in rules if rule.__name__ not in skip]
    return checks


def check_plugin(plugin: Plugin, data: CheckData = None, skip: Collection[str] = ()) -> None:
    """Run every check that `checks_for` lists.

    Args:
        plugin: The plugin, with its options.
        data: What to run it on. By default `example_table()`, `example_scan()`, `example_scans()` or
            `example_result()`.
        skip: The names of rules to leave out.

    Raises:
        ContractError: The plugin breaks rules. The message lists them all.

    Example:
        >>> from radharm.testing import check_plugin
        >>> from radharm_plugins.correctors.combat import ComBat
        >>> check_plugin(ComBat(batch="acq_kernel"))
    """
    faults: dict[str, str] = {}
    for check in checks_for(plugin, data, skip):
        try:
            check()
        except ContractError as error:
            if isinstance(error.__cause__, AssertionError):
                faults[str(check)] = str(error)
            else:
                # One crash, such as from a typo, breaks many rules in the same way. Report it once.
                faults.setdefault(str(error.__cause__), str(error))
    if faults:
        raise ContractError("\n".join(faults.values()))
