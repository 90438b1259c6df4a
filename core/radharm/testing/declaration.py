"""The rules for every kind of plugin, and assertions whose messages say what differs."""

import copy
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import pandas as pd
import yaml

from radharm.model.file import archive
from radharm.model.file.steps import store_step
from radharm.options.roles import Role, option_roles, role_values
from radharm.plugin.base import Plugin
from radharm.plugin.fitted_step import FittedStep
from radharm.plugin.output import Output
from radharm.plugin.registry import NAME
from radharm.plugin.state import restore_state
from radharm.plugin.step import checked_options, options_schema

P = TypeVar("P", bound=Plugin)
S = TypeVar("S", bound=FittedStep)


def expect(condition: object, finding: str) -> None:
    if not condition:
        raise AssertionError(finding)


def expect_same(actual: pd.DataFrame, expected: pd.DataFrame) -> None:
    """Require equal cells, matched by row position and column name."""
    expect(len(actual) == len(expected), f"{len(actual)} rows instead of {len(expected)}.")
    unmatched = set(actual.columns) ^ set(expected.columns)
    expect(not unmatched, f"the columns differ in {sorted(unmatched)}.")
    for name in expected.columns:
        actual_cells, expected_cells = actual[name].to_numpy(), expected[name].to_numpy()
        same = _same_cells(actual_cells, expected_cells)
        if not same.all():
            row = same.argmin()
            raise AssertionError(f"{name} is {actual_cells[row]} instead of {expected_cells[row]}.")


def _same_cells(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Which cells are equal. Numbers may differ by a rounding error in the column's largest value."""
    if actual.dtype.kind == expected.dtype.kind == "f":
        rounding = 1e-9 * np.max(np.abs(expected), where=np.isfinite(expected), initial=0)
        return np.isclose(actual, expected, rtol=0, atol=rounding, equal_nan=True)
    both_missing = pd.isna(actual) & pd.isna(expected)
    return both_missing | (_as_text(actual) == _as_text(expected))


def _as_text(cells: np.ndarray) -> np.ndarray:
    return np.array([str(cell) for cell in cells], dtype=object)


def fresh(plugin: P) -> P:
    """A new plugin with the same options."""
    return type(plugin)(**copy.deepcopy(plugin.options()))


def saved_and_loaded(step: S) -> S:
    """A new corrector with the state that a model file gives back."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "check.rhm")
        archive.write(store_step(step), path)
        saved = archive.read(path)
    restored = fresh(step)
    restore_state(restored, saved["state"], saved["state_versions"])
    return restored


def has_a_name(plugin: Plugin, data: Any) -> None:
    """`name` is the lower-case word that a config gives as `use`."""
    name = getattr(plugin, "name", None)
    expect(isinstance(name, str) and NAME.fullmatch(name), f"the name is {name!r}.")


def options_fit_a_config(plugin: Plugin, data: Any) -> None:
    """The options can be written as YAML and are valid when read back."""
    schema = options_schema(type(plugin))
    written = yaml.safe_dump(schema.model_validate(plugin.options()).model_dump(mode="json"))
    schema.model_validate(yaml.safe_load(written))


def options_suit_their_roles(plugin: Plugin, data: Any) -> None:
    """An option whose role is a set of columns names columns, and a mask label is a whole number."""
    plugin_class: type = type(plugin)
    for role in dict.fromkeys(option_roles(plugin_class).values()):
        for value in role_values(plugin_class, checked_options(plugin), [role]):
            if role is Role.MASK_LABEL:
                expect(isinstance(value, int), f"the option for {role} holds {value!r}.")
            elif role not in (Role.REFERENCE, Role.PARAMETERS):
                is_binned_column = isinstance(value, Mapping) and "column" in value
                expect(isinstance(value, str) or is_binned_column, f"the option for {role} holds {value!r}.")


def can_be_sent_to_workers(plugin: Plugin, data: Any) -> None:
    """A new plugin holds no lock, open file or other thing that cannot be pickled."""
    if isinstance(plugin, Output):
        # A node makes an output in the process that uses it, so only the options are sent.
        cloudpickle.loads(cloudpickle.dumps(plugin.options()))
    else:
        # Local workers and Dask both use cloudpickle.
        cloudpickle.loads(cloudpickle.dumps(plugin))


RULES = [has_a_name, options_fit_a_config, options_suit_their_roles, can_be_sent_to_workers]
