"""Fitting a config's correctors in order, and applying them frozen."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import filterfalse
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import ValidationError

from radharm.columns import (
    AUGMENTATION,
    EXTRACTION,
    HARMONIZED_BY,
    LEFT_RAW,
    NOT_CORRECTED,
    STATUS,
    feature_columns,
    matching,
)
from radharm.config import Config, ConfigSource, load_config
from radharm.correction.batches import columns_of
from radharm.correction.corrector import Corrector
from radharm.correction.rows import INPUT_STATUS, column_cells, column_positions
from radharm.errors import InputError, PluginError, listed
from radharm.model import file, provenance
from radharm.model.exposure_rule import exposure_sources, exposures_as_fitted
from radharm.model.fingerprints import row_fingerprints
from radharm.model.protocols import Protocols, learn_protocols, mark_unseen_protocols
from radharm.options.roles import LABEL_ROLES
from radharm.plugin.registry import lookup, package_of
from radharm.plugin.step import build, options_schema
from radharm.tables import TableSource, load_table, naming
from radharm.version import __version__

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted chain. Make one with `radharm.fit` or `radharm.load_model`."""

    steps: list[Corrector]
    #: The columns that the chain corrects.
    features: list[str]
    #: For each column of extraction settings, the value that the training rows had.
    extraction: dict[str, str]
    #: The `harmonized_by` mark of the training rows; empty where they were raw.
    builds_on: str
    #: The config keys that say how to read a table: `features`, `exclude`, `join` and `missing`.
    reading: dict[str, Any]
    #: Each feature's median and robust SD among the harmonized training rows, to show drift against.
    typical: dict[str, list[float]]
    #: A digest of each training row's features; None where the model's file has no such record.
    training_rows: np.ndarray | None = None
    #: The scanners and main scan parameters of the training rows; empty where the file has no such record.
    protocols: Protocols = field(default_factory=dict)
    #: The rules by which the training rows' exposures were found; None where the file has no such record.
    exposure_sources: list[str] | None = None

    @classmethod
    def fit(cls, table: pd.DataFrame, config: Config) -> Self:
        """Fit the config's correctors on a table that is already loaded and joined."""
        if not config.correctors:
            raise InputError("The config has no `correctors`, so there is nothing to fit.")
        marks = provenance.harmonized_by(table)
        if len(marks) > 1:
            raise InputError(
                f"The table mixes rows that differ in `{HARMONIZED_BY}`: {marks}. Fit on one kind."
            )
        steps = [build("corrector", step, features=config.features) for step in config.correctors]
        corrected, evaluated = table, _evaluated(config)
        for number, corrector in enumerate(steps, 1):
            # A wide pattern must not take in the outcome, a batch, or what a later step reads.
            read = [*evaluated, *(name for later in steps[number:] for name in later.columns_fitted())]
            read += [name for step in steps for name in columns_of(getattr(step, "batch", []))]
            spared = matching(read, corrector.features or ())
            corrector.exclude = [*config.exclude, *corrector.exclude, *spared]
            corrected = corrector.fit(corrected).transform(corrected)
        used = table[~_refused(corrected)]
        needed = {name for corrector in steps for name in corrector.columns_needed()}
        extraction = {}
        for column in set(provenance.settings_columns(table)) - needed:
            settings = sorted(set(provenance.settings_by_row(used, column)) - {""})
            if len(settings) > 1:
                raise InputError(
                    f"The rows were extracted with different settings: {listed(settings, 3)}. "
                    "Extract them alike, or fit one model for each."
                )
            if settings:
                extraction[column] = settings[0]
        features = list(dict.fromkeys(name for corrector in steps for name in corrector.features_))
        reading = config.model_dump(mode="json", include={"features", "exclude", "join", "missing"})
        reading["exclude"] += matching(evaluated, config.features or ())
        screened = {name for corrector in steps for name in corrector.seen_.get("ranges", ())}
        return cls(
            steps,
            features,
            dict(sorted(extraction.items())),
            marks[0],
            reading,
            _typical(corrected, features),
            training_rows=np.unique(row_fingerprints(table, features)),
            protocols=learn_protocols(used, {*features, *screened}),
            exposure_sources=exposure_sources(used),
        )

    @cached_property
    def id(self) -> str:
        """A digest of what was learned. Harmonized rows carry it in `harmonized_by`."""
        learned = {"steps": [_document(step) for step in self.steps], "extraction": self.extraction}
        if self.protocols:
            learned["protocols"] = self.protocols
        return file.digest(learned)

    def columns_needed(self) -> list[str]:
        """The columns, other than features, that a table must have."""
        return list(dict.fromkeys(name for step in self.steps for name in step.columns_needed()))

    def apply(self, table: TableSource, config: ConfigSource = None) -> pd.DataFrame:
        """Harmonize a table file or DataFrame, read with the `join` and `missing` of `config`.

        Without a config, those of the fit serve; its joins only where the table lacks a needed column.
        """
        loaded = self._load(table, config)
        with naming(table):
            result = self.transform(loaded)
        if self.extraction and column_positions(loaded).keys().isdisjoint(self.extraction):
            log.warning(
                "The table does not state its extraction settings. The model expects %s.", self.extraction
            )
        if len(result) and result.columns[-1] == LEFT_RAW:
            log.warning("The model does not know these features, which stay raw: %s", result.iloc[0, -1])
        return result

    def _load(self, table: TableSource, config: ConfigSource) -> pd.DataFrame:
        load = partial(
            load_table, wanted=self._wanted, labels=self._labels, discreet=isinstance(table, pd.DataFrame)
        )
        if config is None and isinstance(table, pd.DataFrame):
            loaded = table
        else:
            loaded = load(table, load_config(config))
        if config is None and (
            not column_positions(loaded).keys() >= self._wanted or self.reading["missing"]
        ):
            present = load(loaded, load_config()).columns
            joins = [] if set(self.columns_needed()) <= set(present) else self.reading["join"]
            for join in joins:
                log.warning("Joining %s, as in the fit. Give a config to join another table.", join["table"])
            missing = {name: codes for name, codes in self.reading["missing"].items() if name in self._wanted}
            # Read again only for a join, whose key columns must come as text.
            loaded = load(table if joins else loaded, load_config({"join": joins, "missing": missing}))
        return loaded

    def transform(self, table: pd.DataFrame) -> pd.DataFrame:
        """Harmonize a table that is already loaded and joined."""
        names = column_positions(table)
        marks = provenance.harmonized_by(table) if HARMONIZED_BY in names else [""]
        if marks != [self.builds_on]:
            expected = f"the output of model {self.builds_on}" if self.builds_on else "raw features"
            found = " and ".join(f"harmonized by {mark}" if mark else "raw" for mark in marks)
            raise InputError(f"The model was fitted on {expected}, and this table is {found}.")
        foreign = self._foreign_rows(table)
        exposures = exposures_as_fitted(table, self.columns_needed(), self.exposure_sources)
        result = table.assign(**exposures) if exposures else table
        for step in self.steps:
            result = step.transform(result)
        result = mark_unseen_protocols(result, self.protocols)
        if exposures:
            result = result.assign(**{name: table[name] for name in exposures})
        if foreign.any():
            reason = f"{NOT_CORRECTED}extracted with other settings than the model's"
            result = result.assign(**{STATUS: result[STATUS].mask(foreign, reason)})
        # A step empties only its own features of a row that it refuses.
        if (foreign.any() or len(self.steps) > 1) and (refused := _refused(result)).any():
            result = result.copy()
            result.loc[refused, result.columns.intersection(self.features)] = np.nan
        added = {HARMONIZED_BY: "+".join(filter(None, [self.builds_on, self.id]))}
        if unknown := self._unknown_features(names):
            added[LEFT_RAW] = unknown
        if replaced := [name for name in added if name in names]:
            result = result.drop(columns=replaced)
        cells = np.full((len(result), len(added)), list(added.values()), dtype=object)
        marked = pd.concat([result, pd.DataFrame(cells, index=result.index)], axis=1, ignore_index=True)
        columns = result.columns
        for name in added:
            columns = columns.insert(len(columns), name)
        marked.columns = columns
        return marked

    def check_settings(self, settings: dict[str, Any]) -> None:
        """Raise `InputError` if the model would refuse features extracted with these settings."""
        self._foreign_rows(pd.DataFrame({EXTRACTION: [json.dumps(settings)]}))

    def _foreign_rows(self, table: pd.DataFrame) -> np.ndarray:
        foreign = np.zeros(len(table), dtype=bool)
        for column, expected in self.extraction.items():
            if column in column_positions(table):
                stated = provenance.settings_by_row(table, column)
                foreign |= (stated != expected) & (stated != "")
                if len(table) and foreign.all():
                    raise InputError(
                        f"The features were extracted with the settings {stated[0]}, and the model was "
                        f"fitted on {expected}. Extract them with the model's settings."
                    )
        return foreign

    def _unknown_features(self, names: Iterable[str]) -> str:
        """A list of the columns that the fit's config would have chosen, had the training table held them."""
        others = sorted(set(filterfalse(self._wanted.__contains__, names)) - {INPUT_STATUS}, key=str)
        try:
            return listed(feature_columns(others, self.reading["features"], self.reading["exclude"]), 20)
        except InputError:
            return ""

    @cached_property
    def _wanted(self) -> set[str]:
        return {*self.features, *self.columns_needed()}

    @cached_property
    def _labels(self) -> set[str]:
        values = []
        for step in self.steps:
            if step.keeps_codes_:
                values += step.role_values(*LABEL_ROLES)
        return {value for value in values if isinstance(value, str)}

    def describe(self) -> str:
        """What each step learned."""
        return "\n".join(step.summary() for step in self.steps)

    def save(self, path: str | PathLike[str]) -> None:
        packages = [package_of(type(step)) for step in self.steps]
        document = {
            "radharm_version": __version__,
            "features": self.features,
            "extraction": self.extraction,
            "builds_on": self.builds_on,
            "reading": self.reading,
            "typical": self.typical,
            "protocols": self.protocols,
            "exposure_sources": self.exposure_sources,
            "training_rows": self.training_rows,
            "steps": [
                {"package": package.name, "version": package.version, **_document(step)}
                for step, package in zip(self.steps, packages, strict=True)
            ],
        }
        file.write(document, Path(path))


def _evaluated(config: Config) -> list[str]:
    """The columns that `evaluate` gives a role."""
    roles = config.evaluate
    survival = [roles.survival.time, roles.survival.event] if roles.survival else []
    names = [roles.target, roles.subject, *survival, *roles.parameters, *columns_of(roles.batch or [])]
    return [name for name in names if name]


def _refused(table: pd.DataFrame) -> np.ndarray:
    return np.array([status.startswith(NOT_CORRECTED) for status in column_cells(table, STATUS)], dtype=bool)


def _typical(table: pd.DataFrame, features: list[str]) -> dict[str, list[float]]:
    real = ~_refused(table)
    if AUGMENTATION in table.columns:
        real &= (table[AUGMENTATION].astype(object).fillna("") == "").to_numpy()
    rows = np.flatnonzero(real)
    names = table.columns.intersection(features)
    values = np.sort(table.iloc[rows[:: len(rows) // 1000 + 1]][names].to_numpy(dtype=float), axis=0)
    if not len(values):
        return {}
    ranks = np.outer([0.25, 0.5, 0.75], np.maximum(np.sum(~np.isnan(values), axis=0) - 1, 0))
    below, above = (np.take_along_axis(values, end(ranks).astype(int), axis=0) for end in (np.floor, np.ceil))
    lower, median, upper = below + (above - below) * (ranks % 1)
    return dict(zip(names, np.column_stack([median, (upper - lower) / 1.349]).tolist(), strict=True))


def _document(step: Corrector) -> dict[str, Any]:
    options = options_schema(type(step)).model_validate(step.options()).model_dump(mode="json")
    state = {key: value for key, value in vars(step).items() if key.endswith("_") and not key.startswith("_")}
    try:
        if lost := [key for key in vars(step) if key not in {*state, *options} and not key.startswith("_")]:
            raise TypeError(f"the name of {listed(lost)} must end in `_`")
        file.pack(state)
    except TypeError as error:
        raise PluginError(
            f"The corrector {step.name!r} of the package {package_of(type(step))} keeps state that a model "
            f"file cannot hold: {error}."
        ) from error
    return {"use": step.name, "options": options, "state": dict(sorted(state.items()))}


def _restore(saved: dict[str, Any], path: Path) -> Corrector:
    try:
        plugin = lookup("corrector", saved["use"])
    except PluginError as error:
        raise PluginError(
            f"{path} needs the corrector {saved['use']!r}. Install the package {saved['package']} "
            f"(the fit used version {saved['version']}). {error}"
        ) from error
    if package_of(plugin).name != saved["package"] and saved["version"][:1].isdigit():
        raise PluginError(
            f"{path} needs the corrector {saved['use']!r} of the package {saved['package']}, and the "
            f"installed one is from {package_of(plugin)}."
        )
    step = plugin(**dict(options_schema(plugin).model_validate(saved["options"])))
    vars(step).update({key: value for key, value in saved["state"].items() if key.endswith("_")})
    return step


def load_model(path: str | PathLike[str]) -> Model:
    """Open a model file."""
    saved = file.read(Path(path))
    try:
        steps = [_restore(step, Path(path)) for step in saved["steps"]]
        return Model(
            steps,
            **{key: saved[key] for key in ("features", "extraction", "builds_on", "reading", "typical")},
            training_rows=saved.get("training_rows"),
            protocols=saved.get("protocols", {}),
            exposure_sources=saved.get("exposure_sources"),
        )
    except (KeyError, TypeError, AttributeError, ValidationError) as error:
        raise InputError(
            f"{path}: the model file is damaged, or its plugins have changed: {error!r}"
        ) from error


def fit(table: TableSource, config: ConfigSource) -> Model:
    """Fit the config's correctors on a table file or DataFrame."""
    config = load_config(config)
    loaded = load_table(table, config)
    with naming(table):
        model = Model.fit(loaded, config)
    if config.evaluate.target in model.columns_needed():
        log.warning(
            "The correction reads the outcome %r from each row, which writes it into the features. "
            "Do not predict it from them.",
            config.evaluate.target,
        )
    return model


def apply(
    model: Model | str | PathLike[str], table: TableSource, config: ConfigSource = None
) -> pd.DataFrame:
    """Harmonize a table with a model or a model file."""
    return (model if isinstance(model, Model) else load_model(model)).apply(table, config)
