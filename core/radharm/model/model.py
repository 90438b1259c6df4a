"""The model: a chain of correctors for each group of rows, fitted once and applied frozen."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from radharm.config import Config, ConfigSource, load_config
from radharm.data.columns import DRAWN, EXTRACTION, HARMONIZED_BY, LEFT_RAW, features_if_any
from radharm.errors import InputError, NothingToAdoptError, listed
from radharm.io.tables import Tables, naming
from radharm.io.tables.sources import source_names
from radharm.model.adoption import Adoption
from radharm.model.chain import Chain, fit_each
from radharm.model.document import read_model, stored_groups, to_document
from radharm.model.file import archive
from radharm.model.file.steps import step_content
from radharm.model.groups import WHOLE, Group, Layout, split_table, whole_table
from radharm.model.images import (
    ImageChain,
    matched_columns,
    refuse_changed_joins,
    refuse_image_correctors,
    require_matched,
    with_matched_acquisition,
)
from radharm.model.reading import load_for, reading_of
from radharm.model.scope import provenance
from radharm.model.scope.protocols import note_unseen_versions
from radharm.model.scope.training_rows import note_other_origins, roi_origins
from radharm.model.scope.training_tables import TableDigests, digest_by_name, with_tables
from radharm.options.batch import label_columns_of
from radharm.options.roles import LABEL_ROLES
from radharm.plugin.correctors.batch_corrector import BatchCorrector, inserts_of
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.fitting.rows import INPUT_STATUS
from radharm.plugin.image_correctors.batch_image_corrector import BatchImageCorrector
from radharm.runtime.notebook import shares_svg, summary_html, summary_repr

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Fitted correctors. Make one with `radharm.fit` or `radharm.load_model`.

    Attributes:
        chains: The feature correctors of each modality or sequence. A plain table's are under the empty name.
        features: The columns that the model corrects.
        layout: How a table holds those groups.
        images: The fitted image correctors, which come before extraction. `images.steps` lists them.
        builds_on: The `harmonized_by` mark of the training rows; empty where they were raw.
        parent: The ID of the model that `adopt` made this one from; None for a fitted one.
        reading: The config keys that say how to read a table: `features`, `exclude`, `join`, `missing`
            and `shared_ids`. If the config reads `source_table`, `tables` holds the training rows' names.
        rules: The config keys by which scans are measured, such as `rois`, `sequences` and `extractor`.
        roi_origins: The segmenters that made the training rows' ROIs, or `drawn`.
        training_tables: A digest of each whole table that it learned from; None if they are not known.
        named_tables: The same digests by `source_table`, if the config reads that column.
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

    chains: dict[str, Chain]
    features: list[str]
    layout: Layout = field(default_factory=Layout)
    images: ImageChain = field(default_factory=ImageChain)
    builds_on: str = ""
    parent: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    rules: dict[str, Any] = field(default_factory=dict)
    roi_origins: list[str] = field(default_factory=lambda: [DRAWN])
    training_tables: TableDigests | None = None
    named_tables: dict[str, TableDigests] = field(default_factory=dict)
    folder: Path | None = None
    input_folders: tuple[Path, ...] = ()

    _takes_notes: ClassVar[bool] = True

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
        images, marks = images or ImageChain(), provenance.harmonized_by(table)
        reading = reading_of(table, config)
        if not images:
            refuse_image_correctors(config)
        elif table.empty and not config.feature_correctors:
            return cls({WHOLE: Chain([], [])}, [], images=images, builds_on=images.id, reading=reading)
        else:
            require_matched(marks, images)
        table = with_matched_acquisition(table)
        if len(marks) > 1:
            raise InputError(
                f"The table mixes rows that differ in `{HARMONIZED_BY}`: {marks}. Fit on one kind."
            )

        groups = split_table(table, config) if config.feature_correctors else [whole_table(table, config)]
        matched = features_if_any(table.columns, config.features, config.exclude) if images else []
        if groups[0].name == WHOLE:
            chains = {WHOLE: Chain.fit(table, config, matched, cls._takes_notes)}
            features, digests = chains[WHOLE].features, chains[WHOLE].training_tables
        else:
            chains = fit_each(groups, cls._takes_notes)
            corrected = [name for chain in chains.values() for name in chain.features]
            features = list(dict.fromkeys([*corrected, *matched]))
            digests = with_tables({}, table, features)
        model = cls(
            chains,
            features,
            groups[0].layout,
            images,
            builds_on=marks[0],
            reading=reading,
            roi_origins=roi_origins(table),
            training_tables=digests,
        )
        return model._with_tables_of(table, source_names(table))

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
        self._require_same_input(table)
        rows = refuse_changed_joins(table, self.features) if self.images else table
        result = self.layout.corrected(
            rows,
            features={name: chain.features for name, chain in self.chains.items()},
            kept=self._kept_features,
            correct=lambda name, own: self.chains[name].transform(self._as_input(own, name), self.images),
        )
        marks = {HARMONIZED_BY: "+".join(filter(None, [self.builds_on, self.id]))}
        if self.images:
            # The noise's factor stays, since it is chosen for each scan and the model does not tell it.
            known = [name for name in matched_columns(result) if not name.endswith("acq_noise_factor")]
            result = result.drop(columns=known)
            marks[HARMONIZED_BY] = self.id
        left_raw = self._unknown_features(rows) if self.steps else ""
        if left_raw:
            marks[LEFT_RAW] = left_raw
        seen = [chain.protocols for chain in self.chains.values()]
        seen += [adoption.protocols for chain in self.chains.values() for adoption in chain.adoptions]
        result = note_unseen_versions(result, seen)
        return note_other_origins(_with_last_columns(result, marks), self.roi_origins)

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
        loaded = load_for(self, table, config)
        shared_ids = self.reading.get("shared_ids") or load_config(config).shared_ids
        chains, positions, why_not = dict(self.chains), [], []
        with naming(table):
            self._require_same_input(loaded)
            loaded = with_matched_acquisition(loaded)
            for name, chain in self._fitted_chains.items():
                rows = self.layout.rows_of(loaded, name, chain.features)
                try:
                    if name and not rows.any():
                        raise NothingToAdoptError("The table has no such values.")
                    chains[name], used = chain.adopt(self._as_input(loaded[rows], name), self.id, shared_ids)
                    positions.append(np.flatnonzero(rows)[used])
                except NothingToAdoptError as error:
                    why_not.append(f"{titled(name, ':')}{error}")
            if not positions:
                raise NothingToAdoptError("\n".join(why_not))
        adopted = loaded.iloc[np.unique(np.concatenate(positions))]
        digests = with_tables(self.training_tables, loaded, self.features)
        extended = replace(self, chains=chains, parent=self.id, training_tables=digests)
        return extended._with_tables_of(loaded, source_names(adopted))

    def subjects_to_adopt(self) -> list[tuple[str, int]]:
        """Give what each step counts in a new batch, and how many of those it needs to adopt it."""
        steps = [step for step in self.steps if isinstance(step, BatchCorrector)]
        return [
            ("patients" if inserts_of(step) is None else "ROIs in a scan", step.min_batch_size)
            for step in steps
        ]

    def as_extension_of(self, parent: "Model", scans: pd.DataFrame) -> Self:
        """Note as one adoption all that this model gained over `parent`, whose images adopted these scans."""
        chains = dict(self.chains)
        for name, chain in self._fitted_chains.items():
            earlier = parent.chains[name].adoptions
            adoption = Adoption(parent.id, batches=[[] for _ in chain.steps], protocols={})
            if len(chain.adoptions) > len(earlier):
                adoption = replace(chain.adoptions[-1], parent=parent.id)
            adoption = adoption.with_images(parent.images, self.images, scans, chain.protocols)
            chains[name] = replace(chain, adoptions=[*earlier, adoption])
        return replace(self, chains=chains, parent=parent.id)

    def check_settings(self, settings: dict[str, Any]) -> None:
        """Raise `InputError` if the model would refuse features with an extractor's `settings(modality)`."""
        stated, errors = pd.DataFrame({EXTRACTION: [json.dumps(settings)]}), []
        for chain in self._fitted_chains.values():
            try:
                provenance.rows_with_other_settings(stated, chain.extraction)
                return
            except InputError as error:
                errors.append(error)
        raise errors[0]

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
        for name, chain in self.chains.items():
            lines += [titled(name) + step.summary() for step in chain.steps]
        lines += [f"{name} was not fitted: {reason}" for name, reason in self.unfitted.items()]
        if self.roi_origins != [DRAWN]:
            lines.append(f"origin of its ROIs: {', '.join(self.roi_origins)}")
        if self.parent:
            lines.append(f"extends model {self.parent}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return summary_repr(f"radharm model {self.id}", self.describe())

    def _repr_html_(self) -> str:
        titled_steps = [(titled(name), step) for name, chain in self.chains.items() for step in chain.steps]
        bars = {
            f"{title}{step.name}: {step.batching.name}": step.batching.sizes
            for title, step in [*(("", step) for step in self.images.steps), *titled_steps]
            if isinstance(step, BatchCorrector | BatchImageCorrector)
        }
        caption = "The batches that the model can correct, with the scans or rows that it learned them from."
        return summary_html(f"radharm model {self.id}", self.describe(), shares_svg(bars), caption)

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
        archive.write(to_document(self), Path(path))

    def columns_needed(self) -> list[str]:
        """Name the columns, other than features, that a table must have."""
        return list(dict.fromkeys(name for chain in self.chains.values() for name in chain.columns_needed()))

    @cached_property
    def id(self) -> str:
        """A digest of what was learned, kept by saving. Harmonized rows have it in `harmonized_by`."""
        if WHOLE in self.chains:
            return self.chains[WHOLE].digest(self.images)
        groups = stored_groups(self, {name: chain.digest() for name, chain in self._fitted_chains.items()})
        extraction = {} if self.layout.column else self.extraction
        steps = [step_content(step) for step in (*self.images.steps, *self.steps)]
        return archive.model_id(steps, extraction, groups)

    @property
    def steps(self) -> list[Corrector]:
        """The fitted feature correctors of all groups, in order."""
        return [step for chain in self.chains.values() for step in chain.steps]

    @property
    def extraction(self) -> dict[str, str]:
        """For each column of extraction settings, a value that the training rows had."""
        return {name: text for chain in self.chains.values() for name, text in chain.extraction.items()}

    @property
    def unfitted(self) -> dict[str, str]:
        """Why each group that could not be fitted failed."""
        return {name: chain.failure for name, chain in self.chains.items() if chain.failure}

    @cached_property
    def columns_read(self) -> set[str]:
        """The features and the other columns that the model reads."""
        return {*self.features, *self.columns_needed()}

    @cached_property
    def label_columns(self) -> set[str]:
        """The columns whose cells are labels, even where they look like numbers."""
        values = []
        for step in self.steps:
            if step.keeps_codes_:
                values += step.role_values(*LABEL_ROLES)
        return label_columns_of(values)

    def groups_in(self, table: pd.DataFrame, config: Config) -> list[Group]:
        """Split a table into the groups that the model is judged on."""
        if WHOLE in self.chains and self.steps:
            return [whole_table(table, config)]
        return split_table(table, config, always=WHOLE not in self.chains)

    def of_group(self, name: str) -> Self | None:
        """Give the model that corrects a group's own table, or None if it has no fit."""
        if WHOLE in self.chains:
            return self
        chain = self._fitted_chains.get(name)
        if chain is None:
            return None
        return type(self)(
            {WHOLE: chain},
            chain.features,
            parent=chain.adoptions[-1].parent if chain.adoptions else None,
            reading=self.reading,
            roi_origins=self.roi_origins,
            training_tables=chain.training_tables,
        )

    def rows_by_group(self, table: pd.DataFrame) -> Iterator[tuple[str, Chain, pd.DataFrame]]:
        """Give each fitted group's name and chain, with the table's rows that hold it."""
        if self.layout.column and self.layout.column not in table:
            return
        for name, chain in self._fitted_chains.items():
            yield name, chain, table[self.layout.rows_of(table, name, chain.features)]

    @property
    def _fitted_chains(self) -> dict[str, Chain]:
        return {name: chain for name, chain in self.chains.items() if not chain.failure}

    @cached_property
    def _kept_features(self) -> set[str]:
        return {name for chain in self.chains.values() for name in chain.kept_features()}

    def _as_input(self, rows: pd.DataFrame, name: str) -> pd.DataFrame:
        return self.layout.as_input(rows, name, self.chains, self.chains[name].columns_needed())

    def _require_same_input(self, table: pd.DataFrame) -> None:
        """Raise `InputError` unless the rows went through the same models as the training rows did."""
        if self.images:
            require_matched(provenance.harmonized_by(table), self.images)
        else:
            provenance.require_harmonized_by(table, self.builds_on)

    def _unknown_features(self, table: pd.DataFrame) -> str:
        """List the columns that the fit would have taken as features, had the training table held them."""
        others = sorted(set(table.columns.tolist()) - self.columns_read - {INPUT_STATUS}, key=str)
        return listed(features_if_any(others, self.reading["features"], self.reading["exclude"]), 20)

    def _with_tables_of(self, table: pd.DataFrame, names: list[str]) -> Self:
        """Note the table's rows of these names in `source_table`, if the model keeps such names."""
        if "tables" not in self.reading:
            return self
        reading = {**self.reading, "tables": sorted({*self.reading["tables"], *names})}
        named = dict(self.named_tables)
        for name, digests in digest_by_name(table, self.features).items():
            if name in names:
                named[name] = named.get(name, {}) | digests
        return replace(self, reading=reading, named_tables=named)


class TrialModel(Model):
    """A model that is only scored and then dropped, so it takes no notes of its training rows."""

    _takes_notes = False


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
    return read_model(Model, Path(path))


def titled(name: str, mark: str = ",") -> str:
    """Start a line about a group with its name, if it has one."""
    return f"{name}{mark} " if name else ""


def _with_last_columns(table: pd.DataFrame, texts: dict[str, str]) -> pd.DataFrame:
    """The table with a column for each text at its end, in place of any column of the same name."""
    replaced = [name for name in texts if name in table.columns]
    if replaced:
        table = table.drop(columns=replaced)
    cells = np.full((len(table), len(texts)), list(texts.values()), dtype=object)
    names = pd.Index(list(texts), name=table.columns.name)
    return pd.concat([table, pd.DataFrame(cells, index=table.index, columns=names)], axis=1)
