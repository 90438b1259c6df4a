"""The config keys that a model carries, so that new scans are measured as its training scans were.

`rois` is left out of a phantom calibration, which is known by a corrector's `subject: roi_name`. A key of the
user's config replaces the model's, but `tags` are added, and a redefined sequence keeps its extractor.
"""

import ast
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any, Literal, TypeVar, get_origin

import pandas as pd

from radharm.config import Config, load_config
from radharm.data.columns import EXTRACTION, SEQUENCE
from radharm.data.feature_names import is_feature_name
from radharm.data.modality import MODALITIES
from radharm.errors import InputError, RadharmError, listed
from radharm.model.groups.wide import long_tables
from radharm.model.model import Model
from radharm.model.scope.provenance import PYRADIOMICS_SETTINGS, settings_by_row
from radharm.options.roles import Role, options_with_role
from radharm.options.section import nested_values
from radharm.options.yaml_file import read_yaml
from radharm.plugin.fitting.rows import Rows
from radharm.plugin.registry import available
from radharm.plugin.step import Step, build, options_schema

#: A model supplies no other key. So whatever runs a program or turns a check off needs the user's config.
CARRIED_KEYS = (
    "rois",
    "roi_names",
    "sequences",
    "wide",
    "tags",
    "modality",
    "max_outside",
    "seg_threshold",
    "extractor",
)

AnyConfig = TypeVar("AnyConfig", bound=Config)


def rules_of(table: pd.DataFrame, config: Config) -> dict[str, Any]:
    """Note how a table's features were measured, as far as the config and the table itself tell."""
    rules = config.model_dump(mode="json", include=set(CARRIED_KEYS) - {"extractor"}, exclude_defaults=True)
    if any(step.role_columns(Role.SUBJECT) == ["roi_name"] for step in config.correctors):
        rules.pop("rois", None)  # These ROIs are a phantom's inserts, and the model is for patients.
    tables = _tables_by_sequence(table, config)
    if tables and SEQUENCE not in table and not config.wide:
        rules["wide"] = True if "study_uid" in table else "patient"

    stated = config.extractor if "extractor" in config.model_fields_set else None
    with_own = {name: entry.extractor for name, entry in config.sequences.items() if entry.extractor}
    others = [rows for name, rows in tables.items() if name not in with_own]
    candidates = [extractor_rule(stated, rows) for rows in others or [table[[]] if tables else table]]
    common = candidates[0]
    if any(candidate != common for candidate in candidates):
        # One sequence's settings must not become those of all.
        common = extractor_rule(stated, table[[]])
    if common:
        rules["extractor"] = common
    for name in config.sequences:
        if name in with_own or name in tables:
            own = extractor_rule(with_own.get(name, stated), tables.get(name, table[[]]))
            if name in with_own or own != common:
                rules["sequences"][name]["extractor"] = own or {"use": "native"}
    return rules


def with_rules_of(model: Model, config: AnyConfig) -> AnyConfig:
    """Fill in the keys that a config does not set with those of the model.

    Raises:
        InputError: The model's extractor has options that only a config may set.
    """
    rules = {}
    for key in CARRIED_KEYS:
        if key in model.rules and key not in config.model_fields_set:
            rules[key] = model.rules[key]
    if "tags" in model.rules:
        rules["tags"] = list(dict.fromkeys([*model.rules["tags"], *config.tags]))
    try:
        if "extractor" in rules:
            check_extractor_rule(rules["extractor"])
        for entry in rules.get("sequences", {}).values():
            if entry.get("extractor"):
                check_extractor_rule(entry["extractor"])
        checked = load_config(rules)
        changes = {key: getattr(checked, key) for key in rules}
        if config.sequences and "extractor" not in config.model_fields_set:
            changes["sequences"] = _with_own_extractors(config, model.rules.get("sequences", {}))
    except InputError as error:
        raise InputError(f"The model's rules for extraction cannot be used. {error}") from error
    return config.model_copy(update=changes)


@contextmanager
def explaining_absent_features(model: Model, extracted: pd.DataFrame) -> Iterator[None]:
    """Add the likely cause to the block's `InputError`, if the extraction lacks features of the model."""
    try:
        yield
    except InputError as error:
        if set(model.features) <= set(extracted.columns):
            raise
        raise InputError(
            f"{error} The scans were not measured as the model's were. Compare `extractor`, `sequences` and "
            "`wide` with what `radharm describe MODEL` shows, or give the config of the fit."
        ) from error


def _with_own_extractors(config: Config, fitted: Mapping[str, Any]) -> dict[str, Any]:
    """Let the config's sequences keep their extractors, since another site needs only its own `match`."""
    sequences = dict(config.sequences)
    for name, entry in config.sequences.items():
        rule = fitted.get(name, {}).get("extractor")
        if rule and entry.extractor is None:
            check_extractor_rule(rule)
            sequences[name] = entry.model_copy(
                update={"extractor": load_config({"extractor": rule}).extractor}
            )
    return sequences


def _tables_by_sequence(table: pd.DataFrame, config: Config) -> dict[str, pd.DataFrame]:
    """Split a table that radharm extracted into its sequences. A wide table's columns lose their prefix."""
    table = table.loc[:, ~table.columns.duplicated()]
    if SEQUENCE in table:
        labels = Rows(table).labels(SEQUENCE)
        return {name: table[labels == name].dropna(axis=1, how="all") for name in dict.fromkeys(labels)}
    tables = long_tables(table, config.sequences, shared=False)
    return {name: rows for name, rows in tables.items() if EXTRACTION in rows}


# In a rule, this key lists the options that were left out of it.
_WITHHELD = "needs_config_for"
_PYRADIOMICS_IMAGE_TYPES = "diagnostics_Configuration_EnabledImageTypes"


def extractor_rule(stated: Step | None, table: pd.DataFrame) -> dict[str, Any] | None:
    """The extractor of a table's features as plain data: the `stated` one, unless the table says otherwise.

    None where the default serves or nothing is known.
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
    return _is_numbers(value)


def _is_numbers(value: Any) -> bool:
    """Whether a value holds nothing but numbers, which may be given by modality."""
    if isinstance(value, Mapping):
        return value.keys() <= MODALITIES.keys() and all(map(_is_numbers, value.values()))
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
