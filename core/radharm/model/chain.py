"""One group's correctors: fitted in order, applied frozen, and extended by new batches."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import STATUS, matching
from radharm.data.status import NOT_CORRECTED
from radharm.errors import InputError
from radharm.io.tables.ids import separate_ids, separate_sites
from radharm.model.adoption import Adoption, adopt_in_order, mark_by_adoption, without_futile_hints
from radharm.model.file.archive import model_id
from radharm.model.file.steps import reason_to_store, restore_step, step_content, store_step
from radharm.model.groups import Group
from radharm.model.images import ImageChain, matched_acquisition
from radharm.model.scope import provenance, training_rows
from radharm.model.scope.protocols import Protocols, learn_protocols
from radharm.model.scope.training_rows import OutcomeMix
from radharm.model.scope.training_tables import TableDigests, with_tables
from radharm.options.roles import Role
from radharm.plugin.correctors.corrector import Corrector, fit_excluding
from radharm.plugin.fitting.batches import column_of, columns_of
from radharm.plugin.fitting.rows import refused_rows
from radharm.plugin.step import Step, build, values_in_steps

log = logging.getLogger(__name__)

NO_IMAGES = ImageChain()
_STORED_AS_THEY_ARE = (
    "features",
    "extraction",
    "typical",
    "typical_by_roi",
    "typical_volumes",
    "outcomes",
    "protocols",
    "exposure_sources",
    "training_tables",
)


@dataclass(frozen=True, eq=False)
class Chain:
    """The feature correctors of one group, and the scope of their fit.

    Attributes:
        steps: The fitted correctors, in order.
        features: The columns that it corrects.
        extraction: For each column of extraction settings, the value that the training rows had.
        exposure_sources: The rules by which their exposures were found; None for a model of radharm 0.1.
        protocols: Their scanners and main scan parameters; empty for a model of radharm 0.1.
        training_tables: A digest of each whole table that it learned from; None if they are not known.
        typical: Each feature's median and robust SD among the harmonized training rows, to show drift.
        typical_by_roi: The same for each ROI that a segmenter made, such as a phantom's insert.
        typical_volumes: The median of each volume column.
        outcomes: Their mix of the config's `target`, by its name, if they had one.
        adoptions: What each call of `adopt` added to it.
        failure: Why the group could not be fitted. Such a chain has no steps, and refuses every row.
    """

    steps: list[Corrector]
    features: list[str]
    extraction: dict[str, str] = field(default_factory=dict)
    exposure_sources: list[str] | None = None
    protocols: Protocols = field(default_factory=dict)
    training_tables: TableDigests | None = None
    typical: dict[str, list[float]] = field(default_factory=dict)
    typical_by_roi: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    typical_volumes: dict[str, float] = field(default_factory=dict)
    outcomes: dict[str, OutcomeMix] = field(default_factory=dict)
    adoptions: list[Adoption] = field(default_factory=list)
    failure: str = ""

    @classmethod
    def fit(cls, table: pd.DataFrame, config: Config, matched: Iterable[str], take_notes: bool) -> Self:
        """Fit a config's feature correctors. `matched` are the features that image correctors changed."""
        steps = [build("corrector", step, features=config.features) for step in config.feature_correctors]
        if any(step.role_columns(Role.SUBJECT) for step in steps):
            table = with_separate_ids(table, config)
        harmonized = _fit_in_order(steps, table, config, only_scored=not take_notes)
        # Image correctors alone hold for any extraction settings, and check their scans themselves.
        used_rows = table if steps else table[:0]
        # Without notes, it only matters which rows are refused if the others have other settings.
        if steps and (take_notes or _differ_in_settings(table)):
            harmonized = steps[-1].transform(harmonized)
            used_rows = table[~refused_rows(harmonized)]

        corrected = [name for step in steps for name in step.features_]
        chain = cls(steps, list(dict.fromkeys([*corrected, *matched])))
        chain = replace(
            chain,
            extraction=provenance.common_settings(used_rows, skipped=chain.columns_needed()),
            exposure_sources=provenance.exposure_sources(used_rows),
        )
        if not take_notes:
            return chain
        # Image correctors can be fitted on one patient, whose features would then be the typical ones.
        described = chain.features if steps or not training_rows.has_few_patients(harmonized) else []
        return replace(
            chain,
            protocols=_protocols_seen(steps, used_rows),
            training_tables=with_tables({}, table, chain.features),
            typical=training_rows.typical_values(harmonized, described),
            typical_by_roi=training_rows.typical_by_roi(harmonized, chain.features),
            typical_volumes=training_rows.typical_volumes(used_rows, chain.features),
            outcomes=training_rows.outcome_mix(used_rows, config.evaluate.target),
        )

    def columns_needed(self) -> list[str]:
        """Name the columns, other than features, that the steps read."""
        return list(dict.fromkeys(name for step in self.steps for name in step.columns_needed()))

    def kept_features(self) -> set[str]:
        """Name the features that no step drops."""
        return set(self.features).difference(*(step.dropped_ for step in self.steps))

    def transform(self, table: pd.DataFrame, images: ImageChain = NO_IMAGES) -> pd.DataFrame:
        """Correct the group's rows, extracted through `images`. A failed fit gives statuses alone."""
        if self.failure:
            return pd.DataFrame({STATUS: f"{NOT_CORRECTED}not fitted. {self.failure}"}, table.index)
        other_settings = provenance.rows_with_other_settings(table, self.extraction)
        exposures = provenance.exposures_as_fitted(table, self.columns_needed(), self.exposure_sources)
        # The steps see these values, and the result shows those of the scan again.
        stand_ins = {**exposures, **matched_acquisition(table)}
        result = table
        if stand_ins:
            result = table.assign(**stand_ins)
        steps_input = result
        for step in self.steps:
            result = step.transform(result)
        result = without_futile_hints(result, steps_input, self.steps)
        result = mark_by_adoption(
            result, steps_input, self.steps, self.protocols, self.adoptions, images, table
        )
        if stand_ins:
            result = result.assign(**{name: table[name] for name in stand_ins})
        if other_settings.any():
            reason = f"{NOT_CORRECTED}extracted with other settings than the model's"
            result = result.assign(**{STATUS: result[STATUS].mask(other_settings, reason)})

        # A step empties only its own features of a row that it refuses.
        refused = refused_rows(result)
        if refused.any() and (other_settings.any() or len(self.steps) > 1 or (images and self.steps)):
            result = result.copy()
            result.loc[refused, result.columns.intersection(self.features)] = np.nan
        return result

    def adopt(self, table: pd.DataFrame, parent: str, shared_ids: bool) -> tuple[Self, np.ndarray]:
        """Give the chain with the table's new batches, and the positions of the rows that it learned from."""
        other_settings = provenance.rows_with_other_settings(table, self.extraction)
        digests = with_tables(self.training_tables, table, self.features)
        if other_settings.any():
            log.warning("Leaving out %d rows with other extraction settings.", other_settings.sum())
            table = table[~other_settings]
        subjects, other_uses = _id_roles(self.steps)
        if subjects and not shared_ids:
            table = separate_ids(table, subjects, other_uses)
            table = separate_sites(
                table, subjects, other_uses, values_in_steps(self.steps, Role.BATCH), self.features
            )
        exposures = provenance.exposures_as_fitted(table, self.columns_needed(), self.exposure_sources)
        steps, gained, adopted = adopt_in_order(self.steps, table.assign(**exposures))
        extended = replace(
            self,
            steps=steps,
            adoptions=[*self.adoptions, Adoption(parent, gained, _protocols_seen(steps, table[adopted]))],
            training_tables=digests,
        )
        return extended, np.flatnonzero(~other_settings)[adopted]

    def digest(self, images: ImageChain = NO_IMAGES) -> str:
        """Twelve hex digits that change with anything that its results depend on."""
        steps = [step_content(step) for step in (*images.steps, *self.steps)]
        return model_id(steps, self.extraction, self.protocols, adoptions=list(map(asdict, self.adoptions)))

    def stored(self) -> dict[str, Any]:
        """Give the chain as a model file holds it."""
        return {
            **{key: getattr(self, key) for key in _STORED_AS_THEY_ARE},
            "adoptions": list(map(asdict, self.adoptions)),
            "steps": list(map(store_step, self.steps)),
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], path: Path, whole_paths: bool) -> Self:
        """Make a chain from what `stored` gave."""
        return cls(
            steps=[restore_step(step, path, whole_paths) for step in saved["steps"]],
            adoptions=[Adoption(**adoption) for adoption in saved["adoptions"]],
            **{key: saved[key] for key in _STORED_AS_THEY_ARE},
        )


def fit_each(groups: list[Group], take_notes: bool) -> dict[str, Chain]:
    """Fit a chain for each named group. One that cannot be fitted leaves the others."""
    chains, errors = {}, {}
    for group in groups:
        if not group.config.correctors:
            log.warning("%s stays raw, since its rows are not of two batches.", group.name)
            continue
        try:
            rows = group.layout.as_input(group.table, group.name, groups=(), needed=group.table.columns)
            chains[group.name] = Chain.fit(rows, group.config, (), take_notes)
        except InputError as error:
            if group.lacks_named_column:
                raise InputError(f"{group.name}: {error}") from error
            errors[group.name] = error
            failure = reason_to_store(error, group.config.tables_named())
            chains[group.name] = Chain([], group.features, failure=failure)
    if len(errors) == len(chains):
        raise InputError(
            "\n".join(f"{name}: {reason}" for name, reason in errors.items())
            or "No sequence has rows of two batches to correct. "
            "For raw features, use `radharm extract` with the same config."
        )
    for name, reason in errors.items():
        log.warning("%s cannot be fitted, so its harmonized values are left empty. %s", name, reason)
    return chains


def with_separate_ids(table: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Keep apart subjects of different tables or sites that have one ID, unless the config says otherwise."""
    if config.shared_ids:
        return table
    subjects, other_uses = _id_roles(config.correctors)
    if config.evaluate.subject:
        subjects.append(config.evaluate.subject)
    evaluated = config.evaluate.batch or []
    other_uses += columns_of(evaluated)
    features = config.features_among(table.columns, [*config.exclude, *evaluated_columns(config)])
    batches = [*values_in_steps(config.correctors, Role.BATCH), *evaluated]
    return separate_sites(separate_ids(table, subjects, other_uses), subjects, other_uses, batches, features)


def evaluated_columns(config: Config) -> list[str]:
    """The columns that the config's `evaluate` section names."""
    evaluate = config.evaluate
    names = [evaluate.target, evaluate.subject]
    if evaluate.survival:
        names += [evaluate.survival.time, evaluate.survival.event]
    names += [*evaluate.parameters, *columns_of(evaluate.batch or [])]
    return [name for name in names if name]


def _fit_in_order(
    steps: list[Corrector], table: pd.DataFrame, config: Config, only_scored: bool
) -> pd.DataFrame:
    """Fit each corrector on the result of the one before, and return the last one's input."""
    batch_columns = []
    for step in steps:
        batch_columns += step.role_columns(Role.BATCH)
    for position, step in enumerate(steps):
        if position:
            table = steps[position - 1].transform(table)
        # A wide pattern such as `*` must not take in the outcome, a batch, or what a later step reads.
        not_features = [*evaluated_columns(config), *batch_columns]
        for later_step in steps[position + 1 :]:
            not_features += later_step.columns_fitted()
        fit_excluding(
            step, table, [*config.exclude, *matching(not_features, step.features or ())], only_scored
        )
    return table


def _differ_in_settings(table: pd.DataFrame) -> bool:
    """Whether the rows state different extraction settings, or rules for their exposures."""
    stated = (set(provenance.settings_by_row(table, name)) for name in provenance.settings_columns(table))
    return any(len(values) > 1 for values in (*stated, provenance.exposure_sources(table)))


def _protocols_seen(steps: list[Corrector], rows: pd.DataFrame) -> Protocols:
    """The scanners and scan parameters of these rows, but for those whose range a step checks itself."""
    skipped, batch = [], []
    for step in steps:
        skipped += [*step.features_, *step.seen_.get("ranges", ())]
        for variable in step.role_values(Role.BATCH):
            if column_of(variable) in step.columns_needed() and variable not in batch:
                batch.append(variable)
    return learn_protocols(rows, set(skipped), sorted(batch, key=column_of))


def _id_roles(steps: Sequence[Corrector | Step]) -> tuple[list[str], list[str]]:
    """List the columns that the steps read as subjects, and those that they read as something else."""
    subjects, other_uses = [], []
    for step in steps:
        subjects += step.role_columns(Role.SUBJECT)
        other_uses += step.role_columns(
            Role.BATCH, Role.FIT_ON, Role.COVARIATES, Role.PREDICTORS, Role.PROTOCOL
        )
    return subjects, other_uses
