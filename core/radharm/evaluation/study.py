"""A table made ready for evaluation: its features, subjects, scan parameters and outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from radharm.columns import AUGMENTATION, SOURCE_ROW, feature_columns, patient_columns
from radharm.config import Config
from radharm.correction.batches import column_of, columns_of
from radharm.correction.frames import FeatureFrame
from radharm.correction.labels import label_keys
from radharm.correction.rows import Rows
from radharm.errors import InputError
from radharm.evaluation.association import associate
from radharm.evaluation.outcome import Classes, Confounding, Outcome, read_outcome
from radharm.evaluation.parameters import MIN_ROWS, Parameter, acquisition_columns, combine, read_parameter
from radharm.options.batch import Bins
from radharm.options.section import as_list
from radharm.plugin.registry import lookup

MIN_SUBJECTS = 5
# Beyond this, a square overflows.
_LARGEST = 1e150


@dataclass(frozen=True)
class Study:
    """Every array has one item for each row of `table`.

    Attributes:
        config: The user's, with the columns of scanner, subject and outcome added to `exclude`.
        subjects: Codes that no split may divide: a subject's rows, and all that was simulated from them.
        real: The rows that have features and were not simulated.
        parameters: First the `named` ones that make up `batch`, then the other scan parameters that vary.
        aliases: For a parameter, the other columns that group the rows as it does.
    """

    table: pd.DataFrame
    config: Config
    features: list[str]
    values: np.ndarray
    subject_column: str | None
    subjects: np.ndarray
    real: np.ndarray
    batch: Parameter
    parameters: list[Parameter]
    aliases: dict[str, list[str]]
    outcome: Outcome | None

    @property
    def named(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.variables[0] in self.batch.variables]

    @property
    def simulated(self) -> np.ndarray:
        return _simulated(Rows(self.table))

    @property
    def batch_was_chosen(self) -> bool:
        """Whether the batch comes from the table's `acq_*` columns and not from the config."""
        return not (self.config.evaluate.batch or _scan_variables(self.config))

    @property
    def strata(self) -> np.ndarray:
        """What each split should balance: the batch, and the outcome within it."""
        outcome = 0 if self.outcome is None else self.outcome.labels + 1
        return (self.batch.labels + 1) * (np.max(outcome) + 1) + outcome

    def confounding(self, parameter: Parameter) -> Confounding | None:
        """How far a parameter tells the outcome, with each subject counted once in each group."""
        if self.outcome is None:
            return None
        rows = np.flatnonzero(self.real & (parameter.labels >= 0) & (self.outcome.labels >= 0))
        cells = np.column_stack([self.subjects, parameter.labels, self.outcome.labels])[rows]
        rows = rows[np.unique(cells, axis=0, return_index=True)[1]]
        return self.outcome.confounding(rows, parameter.labels[rows]) if len(rows) else None

    def outcome_counts(self) -> dict[str, dict[str, int]] | None:
        """For each batch, its rows in each class, or with and without the event."""
        if self.outcome is None:
            return None
        names = self.outcome.levels if isinstance(self.outcome, Classes) else ["censored", "event"]
        counts = {}
        for code, level in enumerate(self.batch.levels):
            labels = self.outcome.labels[self.real & (self.batch.labels == code)]
            sizes = np.bincount(labels[labels >= 0], minlength=len(names))
            counts[level] = dict(zip(names, sizes.tolist(), strict=True))
        return counts

    def summary(self) -> dict[str, Any]:
        return {
            "rows": len(self.table),
            "rows_simulated": int(self.simulated.sum()),
            "rows_without_batch": int((self.real & (self.batch.labels < 0)).sum()),
            "rows_without_outcome": self.outcome and int((self.real & (self.outcome.labels < 0)).sum()),
            "subject": self.subject_column,
            "subjects": len(np.unique(self.subjects)),
            "features": len(self.features),
            "batch": columns_of(self.batch.variables),
            "batches": dict(zip(self.batch.levels, self.batch.sizes, strict=True)),
            "outcome": self.outcome and list(self.outcome.columns),
            "outcome_by_batch": self.outcome_counts(),
        }


def prepare(table: pd.DataFrame, config: Config) -> Study:
    """Read a study from a table whose joins have been made. Raises `InputError` if it has no two batches."""
    table = table.reset_index(drop=not any(name and name not in table for name in table.index.names))
    rows, settings = Rows(table), config.evaluate
    outcome = read_outcome(rows, settings)
    variables = list(settings.batch or _scan_variables(config))
    if outcome and (shared := set(outcome.columns) & set(columns_of(variables))):
        raise InputError(f"{shared.pop()!r} is both the batch and the outcome.")
    subject = settings.subject or _usual_subject(table, config)

    reserved = {*columns_of(variables), *settings.parameters, *(outcome.columns if outcome else ()), subject}
    reserved.update(_options(config, "covariates"))
    if taken := [
        name for name in feature_columns(table.columns, config.features, config.exclude) if name in reserved
    ]:
        config = config.model_copy(update={"exclude": [*config.exclude, *taken]})
    features = feature_columns(table.columns, config.features, config.exclude)
    values = FeatureFrame(table, features).values()
    if len(huge := np.argwhere(np.abs(values) > _LARGEST)):
        row, column = huge[0]
        raise InputError(
            f"The feature {features[column]!r} holds {values[row, column]:g}, which is no measurement. "
            "Empty that cell, or leave the column out with `exclude:`."
        )

    subjects = _subjects(rows, subject)
    measured, simulated = ~np.isnan(values).all(axis=1), _simulated(rows)
    listed = [
        *settings.parameters,
        *(name for name in columns_of(list(_options(config, "predictors"))) if name in rows),
    ]
    candidates = [
        name for name in (*listed, *acquisition_columns(table)) if name not in columns_of(variables)
    ]
    # A simulated scan at new settings shows the scanner's effect. A noisy copy of a row would only hide it.
    protocol = pd.DataFrame({name: rows.labels(name) for name in (*columns_of(variables), *candidates)})
    copies = (
        simulated
        & protocol.assign(**{"": subjects})
        .iloc[np.argsort(simulated, kind="stable")]
        .duplicated()
        .sort_index()
    )
    scored = measured & ~copies.to_numpy()

    # What a corrector reads as labels is labels here too, numbers or not.
    labels = list(_options(config, "batch"))
    named = [
        combine(table, [variable], scored) if variable in labels else read_parameter(table, variable, scored)
        for variable in variables
    ]
    others = [read_parameter(table, name, scored) for name in dict.fromkeys(candidates)]
    parameters, aliases = _distinct(named, others)
    if not named:
        named = _strongest(table, parameters, values, subjects, scored)
        parameters.sort(key=lambda parameter: parameter.name not in [chosen.name for chosen in named])
    batch = named[0] if len(named) == 1 else combine(table, [each.variables[0] for each in named], scored)
    _require_contrast(batch, subjects, subject)
    real = measured & ~simulated
    return Study(
        table, config, features, values, subject, subjects, real, batch, parameters, aliases, outcome
    )


def _identifiers(table: pd.DataFrame) -> list[str]:
    """The columns named like a patient's ID, but for fractions: `ID` is also a texture feature."""
    names = patient_columns(table.columns)
    return [name for name in names if table[name].dtype.kind != "f" or not (table[name] % 1 > 0).any()]


def _usual_subject(table: pd.DataFrame, config: Config) -> str | None:
    """The first column with enough values to split: a corrector's subject, a patient's ID, or the scan."""
    owners = {"series_uid": "patient_id", "study_uid": "patient_id"}
    wanted = [*(owners.get(name, name) for name in _options(config, "subject")), "patient_id"]
    # pyradiomics' batch output has a row for each Mask of an Image.
    likely = [*_identifiers(table), "Image"]
    names = [name for name in wanted if name in table]
    names += [name for name in likely if name in table and table[name].nunique() >= MIN_SUBJECTS]
    return min(names, key=lambda name: table[name].nunique() < MIN_SUBJECTS, default=None)


def _require_contrast(batch: Parameter, subjects: np.ndarray, subject: str | None) -> None:
    if not batch.varies:
        raise InputError(f"{batch.name} does not divide the rows into two batches of at least {MIN_ROWS}.")
    if (count := len(np.unique(subjects[batch.labels >= 0]))) < MIN_SUBJECTS:
        raise InputError(
            f"It takes {MIN_SUBJECTS} subjects, and {subject or SOURCE_ROW} has {count}. "
            "Set `evaluate.subject` to the column that names the patients, or a phantom's materials."
        )


def _options(config: Config, *names: str) -> Iterator[Any]:
    """The items of the correctors' options with these names, defaults included."""
    for step in config.correctors:
        for name in names:
            yield from (
                as_list(step.options.get(name, getattr(lookup("corrector", step.use), name, None))) or ()
            )


def covariates(study: Study) -> list[str]:
    """What the config's correctors protect, other than the outcome."""
    outcome = study.outcome.columns if study.outcome else ()
    return [name for name in dict.fromkeys(_options(study.config, "covariates")) if name not in outcome]


def _scan_variables(config: Config) -> list[str | Bins]:
    return list(
        {column_of(variable): variable for variable in _options(config, "batch", "exposure")}.values()
    )


def _simulated(rows: Rows) -> np.ndarray:
    return rows.labels(AUGMENTATION) != "" if AUGMENTATION in rows else np.zeros(len(rows), bool)


def _subjects(rows: Rows, column: str | None) -> np.ndarray:
    """The connected groups of rows that share a subject or a source row."""
    count, simulated = len(rows), _simulated(rows)
    nothing = np.full(count, "", dtype=object)
    named = label_keys(rows.cells(column)) if column else nothing
    if column == "patient_id" and "study_uid" in rows:
        # An anonymiser may blank the patient's ID.
        named = np.where(named == "", rows.labels("study_uid"), named)
    source = rows.labels(SOURCE_ROW) if SOURCE_ROW in rows else nothing
    if (simulated & (named == "") & ~np.isin(source, source[~simulated & (source != "")])).any():
        raise InputError(
            f"Some rows are simulated, and their {SOURCE_ROW} is not that of a real row. "
            "Set `evaluate.subject` to the column that ties them to their source."
        )
    keys = np.concatenate(
        [np.where(labels == "", None, kind + labels) for kind, labels in (("s", named), ("r", source))]
    )
    codes = pd.factorize(keys)[0]
    linked = np.flatnonzero(codes >= 0)
    links = coo_array(
        (np.ones(len(linked)), (linked % count, count + codes[linked])), shape=(3 * count, 3 * count)
    )
    return connected_components(links, directed=False)[1][:count]


def _distinct(
    named: Sequence[Parameter], others: Sequence[Parameter]
) -> tuple[list[Parameter], dict[str, list[str]]]:
    kept = [parameter for parameter in named if parameter.varies]
    aliases: dict[str, list[str]] = {}
    for parameter in others:
        if twin := next((known for known in kept if known.splits_like(parameter)), None):
            aliases.setdefault(twin.name, []).append(parameter.name)
        elif parameter.varies:
            kept.append(parameter)
    return kept, aliases


def _strongest(
    table: pd.DataFrame,
    parameters: Sequence[Parameter],
    values: np.ndarray,
    subjects: np.ndarray,
    scored: np.ndarray,
) -> list[Parameter]:
    """The parameter that explains most, then any that affects a tenth of features, if batches stay large."""
    if not parameters:
        raise InputError(
            f"No `acq_*` column divides the rows into two batches of at least {MIN_ROWS}. "
            "If another column names the scanner or protocol, set `evaluate.batch` to it."
        )
    effects = [(associate(values, parameter.design, subjects), parameter) for parameter in parameters]
    effects.sort(key=lambda pair: -pair[0].mean_share * pair[1].sizes.sum() if pair[0].affected else 0)
    chosen = [parameter for _, parameter in effects[:1]]
    groups = sum(len(parameter.levels) for parameter in chosen)
    for effect, parameter in effects[1:]:
        if effect.affected >= 0.1 * effect.tested.sum():
            sizes = combine(table, [each.variables[0] for each in (*chosen, parameter)], scored).sizes
            if len(sizes) > groups and sizes[sizes >= 3 * MIN_ROWS].sum() >= 0.95 * scored.sum():
                chosen.append(parameter)
                groups = len(sizes)
    return chosen
