"""The measurements of `radharm run`: what it delivered, and what its model did to the scanner's effect."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import AUGMENTATION, STATUS, feature_columns
from radharm.errors import InputError, Problem, RadharmError
from radharm.evidence.audit import EffectEvidence, output_fields
from radharm.evidence.cohort.heldout import Corrected, correct, reads_outcome
from radharm.evidence.cohort.parameters import MIN_ROWS
from radharm.evidence.cohort.preparation import prepare_cohort
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.images.gathering import evaluate_images
from radharm.evidence.images.noise import noise_by_scan
from radharm.evidence.images.results import ImageEvidence
from radharm.evidence.scanner.effect import Measurement, measure, measure_raw_only
from radharm.evidence.scanner.repeats import relative_shift, repeats_by_parameter
from radharm.evidence.scanner.structure import draw_sample
from radharm.evidence.sequences import SequenceEvidence, evaluate_sequences
from radharm.model import Model
from radharm.model.scope.training_tables import TableDigests, rows_of_known_tables
from radharm.plugin.fitting.frames import FeatureFrame
from radharm.plugin.image_correctors.scans import Scans
from radharm.recipe.calibration import SERVED_THE_FIT

# The significant digits that a saved table may have. More than these do not change a digest.
_SAVED_DIGITS = range(4, 13)


@dataclass(frozen=True)
class RunEvidence:
    """All that the report of a run shows.

    Attributes:
        raw: The extracted table.
        config: The run's config.
        model: The model that was applied, if any.
        refitted: Whether the run fitted the model. Its feature correctors were then fitted again on folds.
        statuses: The number of harmonized rows with each status.
        problems: The series and ROIs that gave no row.
        patients_without_rows: The patients who were in the input and are not in the table.
        failure: Why there is no harmonized table, if one was asked for.
        scanner_effect: The effect before and after the model; None if it could not be measured.
        why_not_measured: The reason for that.
        relative_shift: How far each feature moves in simulated scans; empty without any.
        images: What the image correctors do; None without any.
        sequences: The evidence for each sequence or modality, if they take the place of `scanner_effect`.
    """

    raw: pd.DataFrame
    config: Config
    model: Model | None
    refitted: bool
    statuses: Counter[str]
    problems: Sequence[Problem]
    patients_without_rows: list[str]
    failure: str
    scanner_effect: EffectEvidence | None
    why_not_measured: str
    relative_shift: pd.DataFrame
    images: ImageEvidence | None = None
    sequences: dict[str, SequenceEvidence] = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        """Return the figures as fields of summary.json."""
        summary: dict[str, Any] = {
            "rows": len(self.raw),
            "model": self.model and self.model.id,
            "status": self.statuses,
            "problems": [asdict(problem) for problem in self.problems],
            "patients_without_rows": self.patients_without_rows,
            "failure": self.failure or None,
            "scanner_effect": None,
            "image_correction": None,
        }
        if self.images:
            summary["image_correction"] = self.images.summary()
        if self.sequences:
            summary["sequences"] = {name: one.summary() for name, one in self.sequences.items()}
        if self.scanner_effect:
            summary |= self.scanner_effect.summary()
        if not self.relative_shift.empty:
            summary["relative_shift"] = self.relative_shift.to_dict()
        return summary


def evaluate_run(
    raw: pd.DataFrame,
    config: Config,
    problems: Sequence[Problem],
    *,
    model: Model | None = None,
    harmonized: pd.DataFrame | None = None,
    frozen: bool = False,
    failure: str = "",
    matched: pd.DataFrame | None = None,
    scans: Scans | None = None,
) -> RunEvidence:
    """Measure the result of a run.

    Args:
        raw: The extracted table.
        config: The run's config.
        problems: The series and ROIs that gave no row.
        model: The model that was applied, if any.
        harmonized: The model's output, with the rows of `raw` in their order.
        frozen: True if the model was fitted beforehand. It is then scored as it is. Otherwise the config's
            correctors are fitted again on folds.
        failure: Why there is no harmonized table, if one was asked for.
        matched: The features after the model's image correctors alone, with the rows of `raw` in their order.
        scans: The run's scans as acquired, if the model has image correctors.
    """
    if model is None or not (model.steps or model.images):
        harmonized = None
    statuses: Counter[str] = Counter()
    if harmonized is not None:
        statuses.update(harmonized[STATUS].astype(str))
    refit = bool(harmonized is not None and config.correctors and not frozen)

    scanner_effect, why_not_measured = None, ""
    measure_table = partial(_measure_scanner_effect, refit=refit)
    sequences = evaluate_sequences(raw, matched, harmonized, model, config, measure_table)
    try:
        if not sequences:
            scanner_effect = measure_table(raw, matched, harmonized, model, config)
    except RadharmError as error:
        why_not_measured = str(error)

    shift = pd.DataFrame()
    if AUGMENTATION in raw and not failure:
        shift = relative_shift(raw, feature_columns(raw.columns, config.features, config.exclude))
    images = None
    if model is not None and model.images and scans is not None:
        images = evaluate_images(model.images, scans, config, frozen)
        if matched is not None and not matched.empty:
            images.noise.extend(noise_by_scan(matched))
    return RunEvidence(
        raw=raw,
        config=config,
        model=model,
        refitted=refit,
        statuses=statuses,
        problems=problems,
        patients_without_rows=_patients_without_rows(raw, problems),
        failure=failure,
        scanner_effect=scanner_effect,
        why_not_measured=why_not_measured,
        relative_shift=shift,
        images=images,
        sequences=sequences,
    )


def _measure_scanner_effect(
    raw: pd.DataFrame,
    matched: pd.DataFrame | None,
    harmonized: pd.DataFrame | None,
    model: Model | None,
    config: Config,
    refit: bool,
) -> EffectEvidence:
    if raw.empty:
        raise InputError("There are no rows.")
    if len(raw) < 2 * MIN_ROWS:
        raise InputError(f"It takes two batches of at least {MIN_ROWS} rows.")
    cohort = prepare_cohort(raw, config)
    stages = {"before": cohort.values}
    if harmonized is None or model is None:
        measurement = measure(cohort, [cohort.batch], None)
        repeats = repeats_by_parameter(cohort, measurement.values)
        return EffectEvidence(cohort, measurement, repeats, sample=draw_sample(cohort, stages))
    corrected = Corrected.from_table(harmonized.iloc[: len(raw)], cohort.features)
    stages["after"] = corrected.values
    # Feature correctors are fitted on what the image correctors leave.
    inputs = cohort if matched is None else replace(cohort, table=matched.reset_index(drop=True))
    if not refit:
        measurement = _measure_frozen_model(inputs, model, corrected)
    elif model.steps:
        feature_config = cohort.config.without_image_correctors()
        measurement = measure(cohort, [cohort.batch], partial(correct, inputs, feature_config))
    else:
        measurement = measure(cohort, [cohort.batch], lambda train: corrected)
    return EffectEvidence(
        cohort,
        replace(measurement, reads_outcome=reads_outcome(model, cohort)),
        repeats_by_parameter(cohort, measurement.values),
        sample=draw_sample(cohort, stages),
        **output_fields(cohort, corrected.values, config.feature_correctors if refit else ()),
    )


def _measure_frozen_model(cohort: Cohort, model: Model, corrected: Corrected) -> Measurement:
    """Measure a model that was fitted beforehand, without the training tables that it recognises."""
    if model.training_tables is None:
        reason = "its file does not record which rows it was fitted on. Fit it again to have it checked."
        return measure_raw_only(cohort, [cohort.batch], reason)
    trained_on = _among_training_rows(cohort.table, model.features, model.training_tables)
    if trained_on[cohort.real].all():
        reason = "it was fitted on these very rows. `radharm audit` with its config tests it on folds."
        return measure_raw_only(cohort, [cohort.batch], reason)
    left_out = dict.fromkeys(np.flatnonzero(trained_on).tolist(), "the model was fitted on it")
    unseen = Corrected(np.where(trained_on[:, None], np.nan, corrected.values), corrected.refusals | left_out)
    return measure(cohort, [cohort.batch], lambda train: unseen)


def _among_training_rows(table: pd.DataFrame, features: list[str], known: TableDigests) -> np.ndarray:
    """Mask the rows of the tables that a model was fitted on, even if it read them with fewer digits."""
    matches = rows_of_known_tables(table, features, known)
    values = FeatureFrame(
        table.loc[:, ~table.columns.duplicated()].reindex(columns=features), features
    ).values()
    with np.errstate(all="ignore"):
        magnitude = 10 ** np.floor(np.log10(np.abs(np.where(values == 0, 1, values))))
        mantissa = values / magnitude
    for digits in _SAVED_DIGITS:
        rounded = pd.DataFrame(mantissa.round(digits - 1) * magnitude, columns=features)
        matches |= rows_of_known_tables(rounded, features, known)
    return matches


def _patients_without_rows(raw: pd.DataFrame, problems: Sequence[Problem]) -> list[str]:
    """List the patients who have a problem and no row. One without an ID is named by the ROI's source."""
    patients = set(raw["patient_id"].astype(str)) if "patient_id" in raw else set()
    series = set(raw["series_uid"].dropna()) if "series_uid" in raw else set()
    missing = []
    for problem in problems:
        if problem.reason == SERVED_THE_FIT:
            continue
        if problem.patient_id:
            if problem.patient_id not in patients:
                missing.append(problem.patient_id)
        elif problem.roi_name and problem.series_uid and problem.series_uid not in series:
            missing.append(problem.source)
    return list(dict.fromkeys(missing))
