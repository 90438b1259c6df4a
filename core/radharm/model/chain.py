"""A config's correctors, fitted in order and applied frozen."""

import json
import logging
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from radharm.columns import (
    EXTRACTION,
    HARMONIZED_BY,
    LEFT_RAW,
    NOT_CORRECTED,
    STATUS,
    feature_columns,
    matching,
)
from radharm.config import Config, ConfigSource, load_config
from radharm.correction.corrector import Corrector
from radharm.correction.rows import INPUT_STATUS, refused_rows
from radharm.errors import InputError, listed
from radharm.model import file, provenance
from radharm.model.adoption import Adoption, adopt_in_order, mark_by_adoption
from radharm.model.exposure_rule import exposure_sources, exposures_as_fitted
from radharm.model.fingerprints import row_fingerprints
from radharm.model.fitting import evaluated_columns, fit_in_order, id_roles, typical_values, with_separate_ids
from radharm.model.images import (
    ImageChain,
    matched_acquisition,
    matched_columns,
    refuse_changed_joins,
    refuse_image_correctors,
    require_matched,
    with_matched_acquisition,
)
from radharm.model.parts import Parts
from radharm.model.protocols import Protocols, learn_protocols
from radharm.model.stored_steps import step_content, store_step
from radharm.options.batch import label_columns_of
from radharm.options.roles import LABEL_ROLES, Role
from radharm.plugin.step import build
from radharm.tables import Tables, load_table, naming
from radharm.tables.ids import separate_ids
from radharm.tables.sources import source_names
from radharm.version import __version__

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted chain of correctors. Make one with `radharm.fit` or `radharm.load_model`.

    Attributes:
        steps: The fitted feature correctors, in order.
        features: The columns that the chain corrects.
        extraction: For each column of extraction settings, the value that the training rows had.
        builds_on: The `harmonized_by` mark of the training rows; empty where they were raw.
        reading: The config keys that say how to read a table: `features`, `exclude`, `join`, `missing`
            and `shared_ids`. Its `tables` holds the training rows' names in `source_table`.
        typical: Each feature's median and robust SD among the harmonized training rows, to show drift.
        training_rows: A digest of each training row's features; None for a model of radharm 0.1.
        protocols: The training rows' scanners and main scan parameters; empty for a model of radharm 0.1.
        exposure_sources: The rules by which their exposures were found; None for a model of radharm 0.1.
        adoptions: For each call of `adopt` that led to this model, its parent, batches and scanners.
        images: The fitted image correctors, which come before extraction. `images.steps` lists them.
        parts: If each sequence or modality was fitted by itself, their chains. `steps` then holds them all.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> model = radharm.fit(example_table(), {"correctors": [{"use": "combat", "batch": "acq_kernel"}]})
        >>> print(model.describe())
        combat: corrects 8 of 8 features, fitted on 80 rows
          batches of acq_kernel: SHARP (40), SOFT (40)
        >>> harmonized = model.apply(example_table(patients=2))
        >>> set(harmonized["harmonized_by"]) == {model.id}
        True
        >>> model.save("kernels.rhm")
    """

    steps: list[Corrector]
    features: list[str]
    extraction: dict[str, str]
    builds_on: str
    reading: dict[str, Any]
    typical: dict[str, list[float]]
    training_rows: np.ndarray | None = None
    protocols: Protocols = field(default_factory=dict)
    exposure_sources: list[str] | None = None
    adoptions: list[Adoption] = field(default_factory=list)
    images: ImageChain = field(default_factory=ImageChain)
    parts: Parts | None = None

    @classmethod
    def fit(cls, table: pd.DataFrame, config: Config, images: ImageChain | None = None) -> Self:
        """Fit a config's correctors. `radharm.fit` also reads the table and the config for you.

        Args:
            table: The training rows, already loaded and joined.
            config: From `radharm.load_config`.
            images: The config's image correctors, fitted. The table must have been extracted through them.

        Returns:
            The fitted model.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> config = radharm.load_config({"correctors": {"use": "combat", "batch": "acq_kernel"}})
            >>> len(radharm.Model.fit(example_table(), config).features)
            8
        """
        if not config.correctors:
            raise InputError("The config has no `correctors`, so there is nothing to fit.")
        marks = provenance.harmonized_by(table)
        if not images:
            refuse_image_correctors(config)
        elif table.empty and not config.feature_correctors:
            return cls([], [], {}, images.id, _reading(table, config), {}, images=images)
        else:
            require_matched(marks, images)
        table = with_matched_acquisition(table)
        if len(marks) > 1:
            raise InputError(
                f"The table mixes rows that differ in `{HARMONIZED_BY}`: {marks}. Fit on one kind."
            )
        parts = Parts.fit(table, config, cls._fit_whole) if config.feature_correctors else None
        if parts is None:
            return cls._fit_whole(table, config, images)
        features = list(
            dict.fromkeys([*parts.all_features, *(_measured_features(table, config) if images else ())])
        )
        return cls(
            parts.steps,
            features,
            extraction=parts.combined("extraction"),
            builds_on=marks[0],
            reading=_reading(table, config),
            typical=parts.combined("typical"),
            training_rows=np.unique(row_fingerprints(table, features)),
            images=images or ImageChain(),
            parts=parts,
        )

    @classmethod
    def _fit_whole(cls, table: pd.DataFrame, config: Config, images: ImageChain | None = None) -> Self:
        """Fit one chain on all rows and features."""
        steps = [build("corrector", step, features=config.features) for step in config.feature_correctors]
        if any(step.role_columns(Role.SUBJECT) for step in steps):
            table = with_separate_ids(table, config)
        harmonized = fit_in_order(steps, table, config)
        used_rows = table[~refused_rows(harmonized)]

        features, needed = [], []
        for step in steps:
            features += step.features_
            needed += step.columns_needed()
        if images:
            features += _measured_features(table, config)
        features = list(dict.fromkeys(features))
        if not steps:
            # Image correctors alone hold for any extraction settings, and check their scans themselves.
            used_rows = used_rows[:0]
        return cls(
            steps,
            features,
            extraction=provenance.common_settings(used_rows, skipped=needed),
            builds_on=provenance.harmonized_by(table)[0],
            reading=_reading(table, config),
            typical=typical_values(harmonized, features),
            training_rows=np.unique(row_fingerprints(table, features)),
            protocols=_protocols_seen(steps, used_rows),
            exposure_sources=exposure_sources(used_rows),
            images=images or ImageChain(),
        )

    @cached_property
    def id(self) -> str:
        """A digest of what was learned, kept by saving. Harmonized rows have it in `harmonized_by`."""
        steps = [step_content(step) for step in (*self.images.steps, *self.steps)]
        adoptions = [asdict(adoption) for adoption in self.adoptions]
        protocols = self.parts.identity() if self.parts else self.protocols
        return file.model_id(steps, self.extraction, protocols, adoptions=adoptions)

    @property
    def parent(self) -> str | None:
        """The ID of the model that `adopt` made this one from; None for a fitted one."""
        return self.adoptions[-1].parent if self.adoptions else None

    def adopt(self, table: Tables, config: ConfigSource = None) -> Self:
        """Add the table's new batches to a copy of this model.

        Batches that the model already knows keep their values and statuses.

        Args:
            table: Raw features of the new batches, as a file or a DataFrame, or several as for `apply`.
            config: Its `join` and `missing` say how to read the table, as for `apply`.

        Returns:
            The extended model. Its `describe()` says how much shift is likely left.

        Raises:
            InputError: The table has no new batch or other extraction settings, or a step cannot adopt.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> model = radharm.fit(example_table(), {"correctors": {"use": "combat", "batch": "acq_kernel"}})
            >>> extended = model.adopt(example_table().assign(acq_kernel="BONE"))
            >>> extended.parent == model.id
            True
        """
        loaded = self._load(table, config)
        with naming(table):
            self._require_same_input(loaded)
            loaded = with_matched_acquisition(loaded)
            if self.parts:
                return self._adopt_in_parts(self.parts, loaded, load_config(config).shared_ids)
            other_settings = provenance.rows_with_other_settings(loaded, self.extraction)
            if other_settings.any():
                log.warning("Leaving out %d rows with other extraction settings.", other_settings.sum())
                loaded = loaded[~other_settings]
            subjects, other_uses = id_roles(self.steps)
            if subjects and not (self.reading.get("shared_ids") or load_config(config).shared_ids):
                loaded = separate_ids(loaded, subjects, other_uses)
            exposures = exposures_as_fitted(loaded, self.columns_needed(), self.exposure_sources)
            steps, gained, adopted = adopt_in_order(self.steps, loaded.assign(**exposures))
        adoption = Adoption(self.id, gained, _protocols_seen(steps, loaded[adopted]))
        training_rows = self.training_rows
        if training_rows is not None:
            training_rows = np.union1d(training_rows, row_fingerprints(loaded[adopted], self.features))
        tables = sorted({*self.reading.get("tables", ()), *source_names(loaded[adopted])})
        return replace(
            self,
            steps=steps,
            reading={**self.reading, "tables": tables},
            training_rows=training_rows,
            adoptions=[*self.adoptions, adoption],
        )

    def _adopt_in_parts(self, parts: Parts, table: pd.DataFrame, shared_ids: bool) -> Self:
        parts, gained = parts.adopt(table, shared_ids)
        tables = sorted({*self.reading.get("tables", ()), *source_names(table)})
        return replace(
            self,
            steps=parts.steps,
            parts=parts,
            reading={**self.reading, "tables": tables},
            training_rows=np.union1d(np.asarray(self.training_rows), row_fingerprints(table, self.features)),
            adoptions=[*self.adoptions, Adoption(self.id, gained, {})],
        )

    def columns_needed(self) -> list[str]:
        """Name the columns, other than features, that a table must have.

        Returns:
            Their names, each once.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> config = radharm.load_config({"correctors": {"use": "combat", "batch": "acq_kernel"}})
            >>> model = radharm.fit(example_table(), config)
            >>> model.columns_needed()
            ['acq_kernel']
        """
        names = []
        for step in self.steps:
            names += step.columns_needed()
        return list(dict.fromkeys(names))

    def apply(self, table: Tables, config: ConfigSource = None) -> pd.DataFrame:
        """Harmonize a table.

        Args:
            table: Raw features, as a file or a DataFrame, or several in a list or in a dict by name.
            config: Its `join` and `missing` say how to read the table. By default those of the fit are used,
                and its joins only if the table lacks a needed column.

        Returns:
            The table with its features harmonized, and the columns `status` and `harmonized_by`.

        Raises:
            InputError: A column is absent, or the features were extracted or harmonized otherwise.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> config = radharm.load_config({"correctors": {"use": "combat", "batch": "acq_kernel"}})
            >>> model = radharm.fit(example_table(), config)
            >>> radharm.write_table(example_table(patients=2), "new.csv")
            >>> set(model.apply("new.csv")["status"])
            {'ok'}
        """
        loaded = self._load(table, config)
        with naming(table):
            result = self.transform(loaded)
        if self.extraction and not any(column in loaded.columns for column in self.extraction):
            log.warning(
                "The table does not state its extraction settings. The model expects %s.", self.extraction
            )
        if len(result) and result.columns[-1] == LEFT_RAW:
            log.warning("The model does not know these features, which stay raw: %s", result.iloc[0, -1])
        return result

    def _load(self, table: Tables, config: ConfigSource) -> pd.DataFrame:
        in_memory = isinstance(table, pd.DataFrame)
        load = partial(
            load_table,
            wanted=self._columns_read,
            labels=self._label_columns,
            discreet=in_memory,
            known_tables=self.reading.get("tables", ()),
        )
        if config is not None:
            return load(table, load_config(config))
        loaded = table if isinstance(table, pd.DataFrame) else load(table, load_config())
        if self._columns_read <= set(loaded.columns.tolist()) and not self.reading["missing"]:
            return loaded

        missing = {
            name: codes for name, codes in self.reading["missing"].items() if name in self._columns_read
        }
        present = load(loaded, load_config()).columns
        joins = self.reading["join"]
        if not joins or set(self.columns_needed()) <= set(present):
            return load(loaded, load_config({"missing": missing}))
        for join in joins:
            log.warning("Joining %s, as in the fit. Give a config to join another table.", join["table"])
        # The file is read again, because a join's key columns must be read as text.
        shared_ids = self.reading.get("shared_ids", False)
        return load(table, load_config({"join": joins, "missing": missing, "shared_ids": shared_ids}))

    def transform(self, table: pd.DataFrame) -> pd.DataFrame:
        """Harmonize a table that is already loaded and joined.

        Args:
            table: Raw features, with the columns of `columns_needed()`.

        Returns:
            As for `apply`.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> config = radharm.load_config({"correctors": {"use": "combat", "batch": "acq_kernel"}})
            >>> model = radharm.fit(example_table(), config)
            >>> set(model.transform(example_table(patients=2))["status"])
            {'ok'}
        """
        self._require_same_input(table)
        if self.images:
            table = refuse_changed_joins(table, self.features)
        result = self.parts.transform(table) if self.parts else self._transform_whole(table)
        if self.images:
            result = result.drop(columns=matched_columns(result))

        marks = {HARMONIZED_BY: "+".join(filter(None, [self.builds_on, self.id]))}
        if self.images:
            marks[HARMONIZED_BY] = self.id
        left_raw = self._unknown_features(table) if self.steps else ""
        if left_raw:
            marks[LEFT_RAW] = left_raw
        return _with_last_columns(result, marks)

    def _transform_whole(self, table: pd.DataFrame) -> pd.DataFrame:
        other_settings = provenance.rows_with_other_settings(table, self.extraction)
        exposures = exposures_as_fitted(table, self.columns_needed(), self.exposure_sources)
        # The steps see these values, and the result shows those of the scan again.
        stand_ins = {**exposures, **matched_acquisition(table)}
        result = table
        if stand_ins:
            result = table.assign(**stand_ins)
        steps_input = result
        for step in self.steps:
            result = step.transform(result)
        result = mark_by_adoption(
            result, steps_input, self.steps, self.protocols, self.adoptions, self.images, table
        )
        if stand_ins:
            result = result.assign(**{name: table[name] for name in stand_ins})
        if other_settings.any():
            reason = f"{NOT_CORRECTED}extracted with other settings than the model's"
            result = result.assign(**{STATUS: result[STATUS].mask(other_settings, reason)})

        # A step empties only its own features of a row that it refuses.
        refused = refused_rows(result)
        if refused.any() and (other_settings.any() or len(self.steps) > 1 or (self.images and self.steps)):
            result = result.copy()
            result.loc[refused, result.columns.intersection(self.features)] = np.nan
        return result

    def _require_same_input(self, table: pd.DataFrame) -> None:
        if self.images:
            require_matched(provenance.harmonized_by(table), self.images)
        else:
            provenance.require_harmonized_by(table, self.builds_on)

    def check_settings(self, settings: dict[str, Any]) -> None:
        """Check extraction settings before any features are extracted with them.

        Args:
            settings: What an extractor's `settings(modality)` gives.

        Raises:
            InputError: The model would refuse such features.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> config = radharm.load_config({"correctors": {"use": "combat", "batch": "acq_kernel"}})
            >>> model = radharm.fit(example_table().assign(extraction='{"binWidth": 25}'), config)
            >>> model.check_settings({"binWidth": 25})
        """
        if self.parts:
            self.parts.check_settings(settings)
        else:
            stated = pd.DataFrame({EXTRACTION: [json.dumps(settings)]})
            provenance.rows_with_other_settings(stated, self.extraction)

    def _unknown_features(self, table: pd.DataFrame) -> str:
        """List the columns that the fit would have taken as features, had the training table held them."""
        others = sorted(set(table.columns.tolist()) - self._columns_read - {INPUT_STATUS}, key=str)
        try:
            return listed(feature_columns(others, self.reading["features"], self.reading["exclude"]), 20)
        except InputError:
            return ""

    @cached_property
    def _columns_read(self) -> set[str]:
        return {*self.features, *self.columns_needed()}

    @cached_property
    def _label_columns(self) -> set[str]:
        values = []
        for step in self.steps:
            if step.keeps_codes_:
                values += step.role_values(*LABEL_ROLES)
        return label_columns_of(values)

    def describe(self) -> str:
        """Say what each step learned, in a few lines.

        Returns:
            The steps' summaries, one below the other.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> config = radharm.load_config({"correctors": {"use": "combat", "batch": "acq_kernel"}})
            >>> model = radharm.fit(example_table(), config)
            >>> print(model.describe())
            combat: corrects 8 of 8 features, fitted on 80 rows
              batches of acq_kernel: SHARP (40), SOFT (40)
        """
        lines = [step.summary() for step in self.images.steps]
        lines += self.parts.describe() if self.parts else [step.summary() for step in self.steps]
        if self.parent:
            lines.append(f"extends model {self.parent}")
        return "\n".join(lines)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a file that `radharm.load_model` opens.

        Args:
            path: The file, by convention ending in `.rhm`. An existing one is replaced.

        Raises:
            PluginError: A corrector keeps state that the file cannot hold, or that it has not declared.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> config = radharm.load_config({"correctors": {"use": "combat", "batch": "acq_kernel"}})
            >>> model = radharm.fit(example_table(), config)
            >>> model.save("kernels.rhm")
            >>> radharm.load_model("kernels.rhm").id == model.id
            True
        """
        file.write(self._document(), Path(path))

    def _document(self) -> dict[str, Any]:
        """What the model's file holds."""
        document = {
            "radharm_version": __version__,
            "id": self.id,
            "features": self.features,
            "extraction": self.extraction,
            "builds_on": self.builds_on,
            "reading": self.reading,
            "typical": self.typical,
            "protocols": self.protocols,
            "exposure_sources": self.exposure_sources,
            "parent": self.parent,
            "adoptions": [asdict(adoption) for adoption in self.adoptions],
            "training_rows": self.training_rows,
            "steps": [store_step(step) for step in self.steps],
        }
        if self.images:
            document["image_steps"] = [store_step(step) for step in self.images.steps]
            document["images_id"] = self.images.id
            document["images_extend"] = list(self.images.extends)
        if self.parts:
            models = {name: model._document() for name, model in self.parts.models.items()}
            document |= {"steps": [], "parts": {**vars(self.parts), "models": models}}
        return document


def _reading(table: pd.DataFrame, config: Config) -> dict[str, Any]:
    """The config's keys that say how to read a table."""
    reading = config.model_dump(mode="json", include={"features", "exclude", "join", "missing", "shared_ids"})
    reading["tables"] = source_names(table)
    reading["exclude"] += matching(evaluated_columns(config), config.features or ())
    return reading


def _measured_features(table: pd.DataFrame, config: Config) -> list[str]:
    """The table's features, all of which image correctors change. Empty if their names do not tell."""
    try:
        return feature_columns(table.columns, config.features, config.exclude)
    except InputError:
        return []


def _protocols_seen(steps: list[Corrector], rows: pd.DataFrame) -> Protocols:
    """The scanners and scan parameters of these rows, but for those whose range a step checks itself."""
    skipped, needed, batch = [], [], []
    for step in steps:
        skipped += [*step.features_, *step.seen_.get("ranges", ())]
        needed += step.columns_needed()
        batch += [name for name in step.role_values(Role.BATCH) if isinstance(name, str)]
    return learn_protocols(rows, set(skipped), sorted(set(batch) & set(needed)))


def _with_last_columns(table: pd.DataFrame, texts: dict[str, str]) -> pd.DataFrame:
    """The table with a column for each text at its end, in place of any column of the same name."""
    replaced = [name for name in texts if name in table.columns]
    if replaced:
        table = table.drop(columns=replaced)
    cells = np.full((len(table), len(texts)), list(texts.values()), dtype=object)
    names = pd.Index(list(texts), name=table.columns.name)
    return pd.concat([table, pd.DataFrame(cells, index=table.index, columns=names)], axis=1)
