"""An extractor as a model carries it: with a parameter file's content, and with no path or command."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, Literal, get_origin

import pandas as pd

from radharm.config import load_config
from radharm.data.columns import EXTRACTION
from radharm.data.feature_names import is_feature_name
from radharm.data.modality import MODALITIES
from radharm.errors import InputError, RadharmError, listed
from radharm.model.provenance import PYRADIOMICS_SETTINGS, settings_by_row
from radharm.options.roles import Role, options_with_role
from radharm.options.section import nested_values
from radharm.options.yaml_file import read_yaml
from radharm.plugin.registry import available
from radharm.plugin.step import Step, build, options_schema

# In a rule, this key lists the options that were left out of it.
_WITHHELD = "needs_config_for"
_PYRADIOMICS_IMAGE_TYPES = "diagnostics_Configuration_EnabledImageTypes"


def extractor_rule(stated: Step | None, table: pd.DataFrame) -> dict[str, Any] | None:
    """Choose the extractor that gives a table's features.

    Args:
        stated: The config's extractor, if it names one. It counts unless the table states other settings.
        table: The rows of one extractor, without a sequence's prefix.

    Returns:
        A config's step as plain data, or None where the default serves or nothing is known.
    """
    settings = _stated_settings(table)
    if stated and (settings is None or _has_settings(stated, settings)):
        return _portable(stated)
    if settings is None:
        return None
    features = [name for name in table.columns if is_feature_name(str(name))]
    for name, plugin in available("extractor").items():
        options = plugin.options_for_table(settings, features)
        if options is None:
            continue
        # The default chooses its settings by modality, so that a model refuses the scans of another.
        default = load_config().extractor
        is_plain = name == default.use and options == {"params": settings}
        if not stated and is_plain and _has_settings(default, settings):
            return None
        return {"use": name, **options}
    if stated is None and "extractor" in settings:
        options = sorted(settings.keys() - {"extractor"})
        return {"use": settings["extractor"], **({_WITHHELD: options} if options else {})}
    return _portable(stated) if stated else None


def check_extractor_rule(rule: Mapping[str, Any]) -> None:
    """Raise `InputError` unless a model's extractor is whole, and names no file or command."""
    withheld = rule.get(_WITHHELD)
    if not withheld:
        step = load_config({"extractor": dict(rule)}).extractor
        withheld = [name for name, value in step.options.items() if not _may_travel(step, name, value)]
    if withheld:
        raise InputError(
            f"It was fitted on features of the extractor {rule['use']!r}, and a model cannot set its "
            f"{listed(withheld)}. Give a config with that `extractor`."
        )


def _portable(step: Step) -> dict[str, Any]:
    rule: dict[str, Any] = {"use": step.use}
    plain = options_schema(step.plugin).model_construct(**step.options).model_dump(mode="json")
    for name, value in step.options.items():
        if isinstance(value, Path) and name in options_with_role(step.plugin, Role.PARAMETERS):
            with suppress(InputError, OSError):
                value, _ = read_yaml(value)
        if not _may_travel(step, name, value):
            rule.setdefault(_WITHHELD, []).append(name)
        else:
            # JSON's own form of a parameter file would lose an infinite bound.
            rule[name] = value if isinstance(value, dict) else plain[name]
    return rule


def _may_travel(step: Step, option: str, value: Any) -> bool:
    """Whether an option's value cannot be a file or a command. Free text could be either."""
    if nested_values(value, PurePath):
        return False
    if option in options_with_role(step.plugin, Role.PARAMETERS):
        return True
    if get_origin(options_schema(step.plugin).model_fields[option].annotation) is Literal:
        return True
    items = value if isinstance(value, list | tuple) else [value]
    return all(item is None or isinstance(item, bool | int | float) for item in items)


def _has_settings(step: Step, settings: dict[str, Any]) -> bool:
    """Whether an extractor reports these settings for any modality."""
    try:
        extractor = build("extractor", step)
    except RadharmError:
        return False
    reported = pd.DataFrame(
        {EXTRACTION: [json.dumps(extractor.settings(name)) for name in ("", *MODALITIES)]}
    )
    return any(json.loads(text) == settings for text in settings_by_row(reported, EXTRACTION))


def _stated_settings(table: pd.DataFrame) -> dict[str, Any] | None:
    """The settings that all rows state, as radharm or pyradiomics wrote them."""
    settings: Any = None
    with suppress(ValueError, SyntaxError):
        if EXTRACTION in table:
            settings = json.loads(_only_value(table, EXTRACTION))
        elif PYRADIOMICS_SETTINGS in table and _PYRADIOMICS_IMAGE_TYPES in table:
            settings = {
                "setting": ast.literal_eval(_only_value(table, PYRADIOMICS_SETTINGS)),
                "imageType": ast.literal_eval(_only_value(table, _PYRADIOMICS_IMAGE_TYPES)),
            }
    return settings if isinstance(settings, dict) else None


def _only_value(table: pd.DataFrame, column: str) -> str:
    """Raises `ValueError` unless the filled cells all agree."""
    (text,) = set(settings_by_row(table, column)) - {""}
    return text
