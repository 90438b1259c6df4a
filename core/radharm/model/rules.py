"""The config keys that a model carries, so that new scans are measured as its training scans were.

`rois` is left out of a phantom calibration, which is known by a corrector's `subject: roi_name`. A key of the
user's config replaces the model's, but `tags` are added, and a redefined sequence keeps its extractor.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import pandas as pd

from radharm.config import Config, load_config
from radharm.data.columns import EXTRACTION, SEQUENCE
from radharm.errors import InputError
from radharm.model.extractor_rule import check_extractor_rule, extractor_rule
from radharm.model.fitted import FittedChain
from radharm.model.sequences import sequence_of_columns
from radharm.options.roles import Role
from radharm.plugin.fitting.rows import Rows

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


def with_rules_of(chain: FittedChain, config: AnyConfig) -> AnyConfig:
    """Fill in the keys that a config does not set with those of the model.

    Raises:
        InputError: The model's extractor has options that only a config may set.
    """
    rules = {}
    for key in CARRIED_KEYS:
        if key in chain.rules and key not in config.model_fields_set:
            rules[key] = chain.rules[key]
    if "tags" in chain.rules:
        rules["tags"] = list(dict.fromkeys([*chain.rules["tags"], *config.tags]))
    try:
        if "extractor" in rules:
            check_extractor_rule(rules["extractor"])
        for entry in rules.get("sequences", {}).values():
            if entry.get("extractor"):
                check_extractor_rule(entry["extractor"])
        checked = load_config(rules)
        changes = {key: getattr(checked, key) for key in rules}
        if config.sequences and "extractor" not in config.model_fields_set:
            changes["sequences"] = _with_own_extractors(config, chain.rules.get("sequences", {}))
    except InputError as error:
        raise InputError(f"The model's rules for extraction cannot be used. {error}") from error
    return config.model_copy(update=changes)


@contextmanager
def explaining_absent_features(chain: FittedChain, extracted: pd.DataFrame) -> Iterator[None]:
    """Add the likely cause to the block's `InputError`, if the extraction lacks features of the model."""
    try:
        yield
    except InputError as error:
        if set(chain.features) <= set(extracted.columns):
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
    owners, tables = sequence_of_columns(table, config.sequences), {}
    for sequence in dict.fromkeys(owners.values()):
        if f"{sequence}_{EXTRACTION}" in table:
            names = {name: name.removeprefix(f"{sequence}_") for name in owners if owners[name] == sequence}
            tables[sequence] = table[list(names)].rename(columns=names)
    return tables
