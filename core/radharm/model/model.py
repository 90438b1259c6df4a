"""The model: a chain of correctors for each group of rows, fitted once and applied frozen."""

import json
import logging
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import ValidationError

from radharm.config import Config, ConfigSource
from radharm.data.columns import DRAWN, EXTRACTION, HARMONIZED_BY, LEFT_RAW, feature_columns
from radharm.data.feature_names import volume_columns
from radharm.errors import InputError
from radharm.io.tables import Tables, naming
from radharm.model.applying import harmonize
from radharm.model.chain import fit_in_order, protocols_seen, typical_values, with_separate_ids
from radharm.model.document import from_document, to_document
from radharm.model.extending import with_new_batches
from radharm.model.file import archive as file
from radharm.model.fitted import FittedChain
from radharm.model.groups.layouts import Parts
from radharm.model.images import (
    ImageChain,
    refuse_image_correctors,
    require_matched,
    with_matched_acquisition,
)
from radharm.model.reading import load_for, reading_of, with_tables_of
from radharm.model.scope import provenance
from radharm.model.scope.provenance import exposure_sources
from radharm.model.scope.training_rows import (
    note_other_origins,
    roi_origins,
    row_fingerprints,
    typical_by_roi,
)
from radharm.options.roles import Role
from radharm.plugin.fitting.rows import Rows, refused_rows
from radharm.plugin.step import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Model(FittedChain):
    """A fitted chain of correctors. Make one with `radharm.fit` or `radharm.load_model`.

    Attributes:
        steps: The fitted feature correctors, in order.
        features: The columns that the chain corrects.
        extraction: For each column of extraction settings, the value that the training rows had.
        builds_on: The `harmonized_by` mark of the training rows; empty where they were raw.
        reading: The config keys that say how to read a table: `features`, `exclude`, `join`, `missing`
            and `shared_ids`. If the config reads `source_table`, `tables` holds the training rows' names.
        typical: Each feature's median and robust SD among the harmonized training rows, to show drift.
        typical_by_roi: The same for each ROI that a segmenter made, such as a phantom's insert.
        typical_volumes: The median of each volume column, which `adopt` compares a new batch with.
        roi_origins: The segmenters that made the training rows' ROIs, or `drawn`.
        training_rows: A digest of each training row's features; None for a model of radharm 0.1.
        rows_of_tables: The same digests by `source_table`, if the config reads that column.
        protocols: The training rows' scanners and main scan parameters; empty for a model of radharm 0.1.
        exposure_sources: The rules by which their exposures were found; None for a model of radharm 0.1.
        adoptions: For each call of `adopt` that led to this model, its parent, batches and scanners.
        images: The fitted image correctors, which come before extraction. `images.steps` lists them.
        parts: If each sequence or modality was fitted by itself, their chains. `steps` then holds them all.
        rules: The config keys by which scans are measured, such as `rois`, `sequences` and `extractor`.
        folder: The folder of the file that it was loaded from, where its joined tables are looked for.
        input_folders: The folders of a command's inputs, where they are looked for first.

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
            return cls([], [], {}, images.id, reading_of(table, config), {}, images=images)
        else:
            require_matched(marks, images)
        table = with_matched_acquisition(table)
        if len(marks) > 1:
            raise InputError(
                f"The table mixes rows that differ in `{HARMONIZED_BY}`: {marks}. Fit on one kind."
            )
        parts = Parts.fit(table, config, cls._fit_whole) if config.feature_correctors else None
        if parts is None:
            return with_tables_of(cls._fit_whole(table, config, images), table)
        features = list(
            dict.fromkeys([*parts.all_features, *(_measured_features(table, config) if images else ())])
        )
        model = cls(
            parts.steps,
            features,
            extraction=parts.combined("extraction"),
            builds_on=marks[0],
            reading=reading_of(table, config),
            typical=parts.combined("typical"),
            roi_origins=roi_origins(table),
            training_rows=np.unique(row_fingerprints(table, features)),
            images=images or ImageChain(),
            parts=parts,
        )
        return with_tables_of(model, table)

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
        model = cls(
            steps,
            features,
            extraction=provenance.common_settings(used_rows, skipped=needed),
            builds_on=provenance.harmonized_by(table)[0],
            reading=reading_of(table, config),
            typical={},
            roi_origins=roi_origins(table),
            exposure_sources=exposure_sources(used_rows),
            images=images or ImageChain(),
        )
        return model._with_notes(table, harmonized, used_rows)

    def _with_notes(self, table: pd.DataFrame, harmonized: pd.DataFrame, used_rows: pd.DataFrame) -> Self:
        """Add what later rows are compared with, to show drift and unseen scanners. It changes no value."""
        return replace(
            self,
            typical=typical_values(harmonized, self.features),
            typical_by_roi=typical_by_roi(harmonized, self.features),
            typical_volumes=_typical_volumes(used_rows, self.features),
            training_rows=np.unique(row_fingerprints(table, self.features)),
            protocols=protocols_seen(self.steps, used_rows),
        )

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
        return with_new_batches(self, table, config)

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
        loaded = load_for(self, table, config)
        with naming(table):
            result = self.transform(loaded)
        if self.extraction and not any(column in loaded.columns for column in self.extraction):
            log.warning(
                "The table does not state its extraction settings. The model expects %s.", self.extraction
            )
        if len(result) and result.columns[-1] == LEFT_RAW:
            log.warning("The model does not know these features, which stay raw: %s", result.iloc[0, -1])
        return result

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
        return note_other_origins(harmonize(self, table), self.roi_origins)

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
            >>> table = example_table().assign(extraction_settings='{"binWidth": 25}')
            >>> model = radharm.fit(table, config)
            >>> model.check_settings({"binWidth": 25})
        """
        if self.parts:
            self.parts.check_settings(settings)
        else:
            stated = pd.DataFrame({EXTRACTION: [json.dumps(settings)]})
            provenance.rows_with_other_settings(stated, self.extraction)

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
        if self.roi_origins != [DRAWN]:
            lines.append(f"origin of its ROIs: {', '.join(self.roi_origins)}")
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
        file.write(to_document(self), Path(path))


class TrialModel(Model):
    """A model that is only scored and then dropped, so it takes no notes of its training rows."""

    def _with_notes(self, table: pd.DataFrame, harmonized: pd.DataFrame, used_rows: pd.DataFrame) -> Self:
        return self


def _typical_volumes(table: pd.DataFrame, features: list[str]) -> dict[str, float]:
    names = dict.fromkeys(volume_columns(features, table.columns).values())
    medians = {name: float(pd.Series(Rows(table).numbers(name)).dropna().median()) for name in names}
    return {name: median for name, median in medians.items() if 0 < median < np.inf}


def _measured_features(table: pd.DataFrame, config: Config) -> list[str]:
    """The table's features, all of which image correctors change. Empty if their names do not tell."""
    try:
        return feature_columns(table.columns, config.features, config.exclude)
    except InputError:
        return []


def load_model(path: str | PathLike[str]) -> Model:
    """Open a model file, of this or any earlier version of radharm.

    Args:
        path: The `.rhm` file.

    Returns:
        The model, with the ID that it had when it was saved.

    Raises:
        InputError: The file is damaged, or is of a later version.
        PluginError: One of its correctors is not installed.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> radharm.fit(example_table(), {"correctors": ["zscore"]}).save("zscore.rhm")
        >>> len(radharm.load_model("zscore.rhm").features)
        8
    """
    saved = file.read(Path(path))
    try:
        return from_document(Model, saved, Path(path), saved["format_version"])
    except (KeyError, TypeError, AttributeError, ValidationError) as error:
        raise InputError(
            f"{path}: the model file is damaged, or its plugins have changed: {error!r}"
        ) from error


def apply(model: Model | str | PathLike[str], table: Tables, config: ConfigSource = None) -> pd.DataFrame:
    """Harmonize a table with a model.

    Args:
        model: A fitted model, or its file.
        table: Raw features, as a file or a DataFrame, or several in a list or in a dict by name.
        config: Its `join` and `missing` say how to read the table. By default, those of the fit.

    Returns:
        The table with its features harmonized, and the columns `status` and `harmonized_by`.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> model = radharm.fit(example_table(), {"correctors": [{"use": "combat", "batch": "acq_kernel"}]})
        >>> radharm.apply(model, example_table().assign(acq_kernel="BONE"))["status"][0]
        "not corrected: acq_kernel 'BONE' was not seen in the fit; `radharm adopt` can add it"
    """
    if not isinstance(model, Model):
        model = load_model(model)
    return model.apply(table, config)
