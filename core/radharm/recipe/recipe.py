"""`Recipe`: what is done to a case, from scan to harmonized row."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from radharm.config import Config, ConfigSource, load_config
from radharm.data.columns import (
    IDENTITY,
    MACHINE_CHANGE,
    SEQUENCE,
    ColumnRoles,
    features_if_any,
    is_acquisition,
)
from radharm.errors import InputError
from radharm.io.cases import Case, Catalog
from radharm.options.section import paths_in
from radharm.recipe.arguments import Params, Patterns
from radharm.recipe.augment import augment_table, refuse_table_augmenters, table_augmenters
from radharm.recipe.case import CaseResult, Row, extract_case
from radharm.recipe.extraction import Extraction, fingerprint
from radharm.recipe.scans import with_scan_columns
from radharm.recipe.segmenting import is_segmented, with_segmented_cases
from radharm.recipe.table import to_table, widen

# The model's modules are imported late, because extraction without a model does not need them.
if TYPE_CHECKING:
    from radharm.model import Model
    from radharm.model.images import ImageChain

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Recipe:
    """A config and a model, ready to run. The steps, in order:

    1. `with_scan_columns` gives each case what the image correctors go by.
    2. `extraction` measures each ROI, as scanned and after the image correctors.
    3. `table` makes a table of the rows, which is wide if the config says so.
    4. `augment` adds simulated rows to it.
    5. `harmonize` applies the model.
    """

    config: Config
    extraction: Extraction
    model: Model | None = None

    @classmethod
    def from_config(cls, config: Config, model: Model | None = None, pictures: bool = False) -> Self:
        """Build the plugins of a config that already has the model's rules."""
        recipe = cls(config, Extraction.from_config(config, pictures), model)
        return recipe.with_images(model.images) if model and model.images else recipe

    @classmethod
    def load(cls, config: Config, model_file: Path | None, pictures: bool = False) -> Self:
        """Open the model, if any, and let it supply the keys that the config lacks."""
        if model_file is None:
            return cls.from_config(config, pictures=pictures)
        from radharm.io.tables import naming
        from radharm.model import load_model
        from radharm.model.rules import with_rules_of

        model = load_model(model_file)
        with naming(model_file):
            config = with_rules_of(model, config)
        return cls.from_config(config, model, pictures)

    def with_images(self, images: ImageChain) -> Self:
        """Give the recipe with these image correctors."""
        return replace(self, extraction=replace(self.extraction, images=images))

    @property
    def images(self) -> ImageChain | None:
        """The fitted image correctors, if there are any."""
        return self.extraction.images

    @property
    def with_joins(self) -> Config:
        """The config, with the `join` and `missing` of the model's fit if it has no join of its own."""
        if self.model is None or self.config.join:
            return self.config
        from radharm.model.reading import found_joins

        fitted = load_config({"join": found_joins(self.model), "missing": self.model.reading["missing"]})
        missing = {**fitted.missing, **self.config.missing}
        return self.config.model_copy(update={"join": fitted.join, "missing": missing})

    def cases_in(self, catalog: Catalog) -> Sequence[Case]:
        """Give the catalog's cases, and one for each scan without a mask that a segmenter finds ROIs in."""
        return with_segmented_cases(catalog, self.extraction.segmenters).cases

    def with_scan_columns(self, cases: Sequence[Case], discreet: bool = False) -> list[Case]:
        """Give the cases the columns that the image correctors read."""
        if not self.images:
            return list(cases)
        return with_scan_columns(cases, self.images.columns_needed(), self.with_joins, discreet)

    def segments(self, case: Case) -> bool:
        """Whether a segmenter will search the case's whole scan."""
        return is_segmented(case, self.extraction.segmenters)

    def extract(self, cases: Sequence[Case], change: str = "") -> CaseResult:
        """Extract a few cases in this process, as scans from after this `change` of their machine, if any."""
        result = CaseResult()
        for case in self.with_scan_columns(cases, discreet=True):
            if change:
                case = replace(case, columns={**case.columns, MACHINE_CHANGE: change})
            result.extend(extract_case(case, self.extraction))
        return result

    def table(self, extracted: CaseResult, matched: bool = False) -> pd.DataFrame:
        """Make the table of the raw features, or of those after the image correctors."""
        return self._table(extracted.matched if matched else extracted.rows, extracted.roles)[0]

    def widened(self, extracted: CaseResult) -> CaseResult:
        """Give the rows of `table` as dicts, each with the first picture that was made of its ROI."""
        if not self.config.wide:
            return extracted
        table, roles = self._table(extracted.rows, extracted.roles)
        if roles is extracted.roles:  # There was nothing to widen.
            return extracted
        rows, matched = to_rows(table), to_rows(self.table(extracted, matched=True))
        by_roi: dict[str, bytes] = {}
        for position, png in extracted.pictures.items():
            by_roi.setdefault(extracted.rows[position]["roi_name"], png)
        names = [row["roi_name"] for row in rows]
        pictures = {position: by_roi[name] for position, name in enumerate(names) if name in by_roi}
        return CaseResult(rows, extracted.problems, pictures, roles, matched)

    def _table(self, rows: Sequence[Row], roles: ColumnRoles) -> tuple[pd.DataFrame, ColumnRoles]:
        return widen(to_table(rows, roles), roles, self.config, rows)

    def augment(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the table augmenters' rows. A side study is in raw units, so this precedes `harmonize`."""
        return augment_table(table, self.config)

    def harmonize(self, table: pd.DataFrame, joined: bool = False) -> pd.DataFrame:
        """Apply the model, if any. The config's joins replace the model's, and may be `joined` already."""
        if self.model is None or table.empty:
            return table
        from radharm.model.rules import explaining_absent_features

        reading: ConfigSource = None
        if self.config.join:
            reading = {} if joined else self.config
        with explaining_absent_features(self.model, table):
            return self.model.apply(table, reading)

    def with_covariates(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the joined columns that the model reads, so that the table can be used without its IDs."""
        if self.model is None or table.empty:
            return table
        from radharm.model.reading import load_for

        joined = load_for(self.model, table, self.config if self.config.join else None)
        added = [name for name in joined.columns if name in self.model.columns_read and name not in table]
        return pd.concat([table, joined[added].set_axis(table.index)], axis=1)

    def features_in(self, table: pd.DataFrame, roles: ColumnRoles) -> list[str]:
        """Name the features that the config chooses, or else all that were extracted."""
        return features_if_any(table.columns, self.config.features, self.config.exclude) or list(
            roles.features
        )

    def as_in_cohort(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add an empty column for each scan parameter or sequence of the model that a few rows all lack."""
        if self.model is None:
            return table
        present = {name.casefold() for name in table.columns.tolist()}
        expected = [name for name in self.model.columns_needed() if is_acquisition(name)]
        if not present.isdisjoint(map(str.casefold, self.model.features)):
            expected += self.model.features
        absent = [name for name in expected if name.casefold() not in present]
        return pd.concat([table, pd.DataFrame(np.nan, table.index, absent)], axis=1) if absent else table

    def check_augmenters(self) -> None:
        """Raise `InputError` if the config has table augmenters together with image correctors."""
        if self.images:
            refuse_table_augmenters(self.config)

    def check_settings(self, modalities: Sequence[str]) -> None:
        """Raise `InputError` if the model would refuse the features of every extractor and modality."""
        if self.model is None:
            return
        extractors = list(self.extraction.extractors)
        for corrector in self.model.images.steps:
            width = corrector.common_scale()
            if width is not None:
                extractors += [extractor.for_common_scale(width) for extractor in self.extraction.extractors]
        errors = []
        for extractor, modality in product(extractors, modalities):
            try:
                self.model.check_settings(extractor.settings(modality))
                return
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def imaging_fingerprint(self) -> str:
        """Digest the keys that say how series become cases."""
        return fingerprint(list(self.config.imaging_values().values()))

    def extraction_fingerprint(self, *pairing: object) -> str:
        """Digest what decides the extracted rows. `pairing` is whatever else says which masks a scan gets."""
        digest = fingerprint(self.extraction.fingerprint(self.config), *pairing)
        if self.images and not all(map(_is_from_dicom, self.images.columns_needed())):
            config = self.with_joins
            return fingerprint(digest, config.join, config.missing)
        return digest

    def finishing_fingerprint(self) -> str:
        """Digest what decides the harmonized rows, given the extracted ones."""
        config = self.config
        return fingerprint(
            self.model.id if self.model else None,
            [(step.use, step.options) for step in table_augmenters(config)],
            config.join if self.model else None,
            [config.missing, config.features, config.exclude],
        )

    @property
    def plugins(self) -> list[type]:
        """The classes that run on a case."""
        built: list[object] = [*self.extraction.extractors, *self.extraction.segmenters]
        if self.model:
            built += [*self.model.images.steps, *self.model.steps]
        return [*map(type, built), *(step.plugin for step in self.config.augmenters)]

    def possible_tables(self) -> list[Path]:
        """List the config's joined tables, or else every place from which the model may read its own."""
        if self.model is None or self.config.join:
            return [join.table for join in self.config.join]
        from radharm.model.reading import possible_tables

        return possible_tables(self.model)

    @property
    def files(self) -> list[Path]:
        """The tables and parameter files that the config names for these steps."""
        tables = [join.table for join in self.config.join] if self.model else []
        return paths_in([[step.options for step in self.config.extraction_steps], tables])


def _is_from_dicom(column: str) -> bool:
    return is_acquisition(column) or column in (*IDENTITY, SEQUENCE)


def to_rows(table: pd.DataFrame) -> list[Row]:
    """Give a table's rows as dicts of plain values."""
    names = table.columns.tolist()
    cells = table.to_numpy(dtype=object).tolist()
    records = []
    for row in cells:
        values = [None if cell is pd.NA else cell for cell in row]
        records.append(dict(zip(names, values, strict=True)))
    return records


def config_for(
    config: ConfigSource, model: Model | None, rois: Patterns = None, params: Params = None
) -> Config:
    """Load the config. A model supplies the keys that it lacks, and `rois` and `params` replace its own."""
    config = load_config(config)
    if model:
        from radharm.model.rules import with_rules_of

        rois_were_chosen = rois or "rois" in config.model_fields_set
        config = with_rules_of(model, config)
        if config.rois and not rois_were_chosen:
            log.info("Measuring the model's ROIs: %s. --roi chooses others.", ", ".join(config.rois))
    changes: dict[str, Any] = {}
    if rois:
        changes["rois"] = rois
    if params is not None:
        changes["extractor"] = {**dict(config.extractor), "params": params}
    checked = load_config(changes)
    return config.model_copy(update={key: getattr(checked, key) for key in changes})
