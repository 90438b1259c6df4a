"""Summing one hospital's table, unless a sum would be over too few subjects."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import SOURCE_TABLE, feature_columns, matching
from radharm.data.feature_names import volume_columns
from radharm.data.labels import SEPARATOR, label_keys, unify_labels
from radharm.errors import InputError, listed, listed_with_sizes
from radharm.model.chain import evaluated_columns
from radharm.model.file.steps import stored_options
from radharm.model.groups import WHOLE, split_table
from radharm.model.scope import provenance
from radharm.model.scope.protocols import Protocols, learn_protocols
from radharm.model.scope.training_rows import roi_origins
from radharm.model.scope.training_tables import digest_by_name
from radharm.options.roles import Role
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.fitting.batches import Manufacturers, batch_name, combined_labels, learn_manufacturers
from radharm.plugin.fitting.blurring import rounded_range
from radharm.plugin.fitting.design import learn_terms, spline_basis, term_values
from radharm.plugin.fitting.frames import FeatureFrame
from radharm.plugin.fitting.magnitudes import feature_limits
from radharm.plugin.fitting.regression import missing_patterns
from radharm.plugin.fitting.rows import INPUT_STATUS, Rows, refusal_counts, take_rows
from radharm.plugin.fitting.subjects import number_subjects, patient_column
from radharm.plugin.fitting.sums import DesignSums, Sums
from radharm.summaries.needs import correctors_of, sums_needed, values_of
from radharm.summaries.summary import Summary, Variable

log = logging.getLogger(__name__)

# Rows with rare gaps are left out if they are at most this share of their batch.
_GAP_SHARE = 0.1
_DATE = re.compile(
    r"(19|20)\d\d([-/.]\d\d?[-/.]\d\d?|(0[1-9]|1[0-2])[0-3]\d(?!\d))|\d\d?[-/.]\d\d?[-/.](19|20)\d\d"
)


def features_of(
    step: Corrector, columns: Sequence[Any], config: Config, steps: Sequence[Corrector]
) -> list[str]:
    """The features that one of a config's steps corrects among these columns."""
    read = [name for one in steps for name in one.columns_fitted()]
    not_features = matching(evaluated_columns(config), step.features or ())
    names = feature_columns(columns, step.features, [*step.exclude, *config.exclude, *not_features])
    return [name for name in names if name not in {*read, INPUT_STATUS}]


def summary_of(table: pd.DataFrame, config: Config) -> Summary:
    """Sum a table that is loaded and joined."""
    steps = correctors_of(config)
    needed = sums_needed(steps)
    marks = provenance.harmonized_by(table)
    if len(marks) > 1:
        raise InputError(f"The table mixes rows that were harmonized in different ways: {marks}.")
    groups = split_table(table, config)
    if len(groups) > 1 or (groups[0].name != WHOLE and len(groups[0].table) < len(table)):
        names = listed(group.name for group in groups)
        raise InputError(f"The table holds {names}. Summarize a table of each, for a model of each.")
    chosen = [features_of(step, table.columns.tolist(), config, steps) for step in steps]
    features = list(dict.fromkeys(name for names in chosen for name in names))
    values, rows = FeatureFrame(table, features).values(), Rows(table)

    steps[0].select_training_rows(rows)
    rows.refuse(np.isnan(values).all(axis=1), "no feature has a value")
    named = values_of(steps, Role.COVARIATES, Role.PREDICTORS)
    manufacturers = learn_manufacturers(rows.usable(), [*needed["batch"], *named])
    for variable in needed["batch"]:
        combined_labels(rows, [variable], manufacturers)
    terms = []
    if len(rows.usable()):
        learn_terms(rows.usable(), named, needed["categorical"])  # Refuses the rows that lack a variable.
        _refuse_rare_gaps(rows.usable(), values, needed["batch"], manufacturers, config)
        terms = learn_terms(rows.usable(), named, needed["categorical"])
    left_out = refusal_counts(rows)
    rows = rows.usable()
    if not len(rows):
        raise InputError(f"No row can be summed. Left out: {listed_with_sizes(left_out, 4) or 'none'}.")
    if left_out:
        log.warning("Rows left out of the summary: %s.", listed_with_sizes(left_out, 6))
    values = take_rows(values, rows)

    variables, columns = [], [np.empty((len(rows), 0))]
    for term in terms:
        knots, cells = needed["knots"].get(term.column, []), term_values(rows, term)[:, None]
        if knots and not term.is_numeric:
            raise InputError(f"`knots` needs numbers, and {term.column!r} holds labels.")
        variables.append(Variable(column=term.variable, labels=term.levels, knots=knots))  # type: ignore[arg-type]
        is_label = cells == np.arange(len(term.levels))
        columns.append(spline_basis(cells, np.array(knots)) if term.is_numeric else is_label)
    design = np.hstack(columns)
    parts = [unify_labels(combined_labels(rows, [variable], manufacturers)) for variable in needed["batch"]]
    by_row = list(zip(*parts, strict=True)) or [()] * len(rows)
    labels = {label: position for position, label in enumerate(sorted(set(by_row)))}
    rows.batch = np.array([labels[label] for label in by_row])

    stated = [*map(set, parts), *(set(term.levels) for term in terms)]
    for variable, own_labels in zip([*needed["batch"], *named], stated, strict=True):
        if any(map(_DATE.match, own_labels)):
            raise InputError(
                f"{batch_name([variable])} holds dates, which a summary must not. Use years or periods."
            )

    subjects, small = _subjects(rows, config), []
    for label, position in labels.items():
        own = rows.batch == position
        name = f"{batch_name(needed['batch'])} {SEPARATOR.join(label)!r}" if label else "the table"
        found = _small_groups(
            values[own], design[own], subjects[own], features, variables, config.min_subjects
        )
        small += [f"{name}{group}" for group in found]
    if small:
        raise InputError(
            f"A sum over fewer than {config.min_subjects} subjects could give them away:\n  "
            + "\n  ".join(list(dict.fromkeys(small))[:10])
            + "\nLeave out those rows or features, merge the labels, or lower `min_subjects` in the config."
        )

    sums, batches = Sums.of(values, rows.batch, design), []
    ranged = [one.name for one in variables if not one.labels and one.column in needed["predictors"]]
    volumes = sorted(set(volume_columns(features, table.columns).values()))
    for label, position in labels.items():
        members = rows.where(rows.batch == position)
        batches.append(
            {
                "labels": list(label),
                "subjects": _count(subjects[rows.batch == position]),
                "design": _design(sums.design, position),
                "blocks": _blocks(sums, position, values[rows.batch == position]),
                "ranges": {name: rounded_range(members.numbers(name)) for name in ranged},
                "log_volumes": dict(_log_volumes(members, volumes)),
            }
        )
    used = rows.table
    return Summary.model_validate(
        {
            "min_subjects": config.min_subjects,
            "correctors": [{"use": step.name, **stored_options(step)} for step in steps],
            "summed": needed,
            "extraction": provenance.common_settings(used, skipped=()),
            "harmonized_by": marks[0],
            "exposure_sources": provenance.exposure_sources(used),
            "roi_origins": roi_origins(used),
            "manufacturers": manufacturers,
            "scanners": _common_scanners(rows, subjects, [*features, *ranged], config.min_subjects),
            "named_tables": digest_by_name(table, features) if SOURCE_TABLE in needed["batch"] else {},
            "features": features,
            "variables": variables,
            "batches": batches,
            "unit_limits": _unit_limits(values, config.min_subjects),
        }
    )


def _subjects(rows: Rows, config: Config) -> np.ndarray:
    """Number the rows' subjects. Several ROIs or scans of one patient count once."""
    named = config.evaluate.subject
    return number_subjects(rows, patient_column(rows) or ([named] if named and named in rows else []))


def _count(subjects: np.ndarray) -> int:
    return len(set(subjects.tolist()))


def _gap_patterns(missing: np.ndarray) -> np.ndarray:
    """Number the rows, so that those which lack the same features share a number."""
    keys = np.array([row.tobytes() for row in np.packbits(missing, axis=1)], dtype=object)
    return pd.factorize(keys)[0]


def _refuse_rare_gaps(
    rows: Rows, values: np.ndarray, variables: Sequence[Any], manufacturers: Manufacturers, config: Config
) -> None:
    """Leave out a few rows whose empty cells too few subjects share, since the sums would give them away."""
    missing = np.isnan(values)[rows.positions]
    batch = (
        unify_labels(combined_labels(rows, variables, manufacturers)) if variables else np.zeros(len(rows))
    )
    sharing = pd.Series(_subjects(rows, config)).groupby([batch, _gap_patterns(missing)]).transform("nunique")
    rare = (sharing < config.min_subjects) & missing.any(axis=1)
    is_few = rare.groupby(batch).transform("mean") <= _GAP_SHARE
    rows.refuse((rare & is_few).to_numpy(), "an empty feature cell would single them out")


def _small_groups(
    values: np.ndarray,
    design: np.ndarray,
    subjects: np.ndarray,
    features: Sequence[str],
    variables: Sequence[Variable],
    limit: int,
) -> Iterator[str]:
    """Word each set of too few subjects in a batch whose sum the summary would hold, or allow to derive."""
    if _count(subjects) < limit:
        yield f" has {_count(subjects)}"
        return
    in_all_rows = list(_singled_out(design, subjects, variables, limit))
    yield from in_all_rows
    missing = np.isnan(values)
    patterns = _gap_patterns(missing)
    for pattern in range(patterns.max() + 1):
        count = _count(subjects[patterns == pattern])
        if count < limit:
            lacking = [
                features[position] for position in np.flatnonzero(missing[patterns == pattern][0]).tolist()
            ]
            yield f" has {count} with missing values in {listed(lacking, 3) or 'no feature'}"
    for present, positions in () if in_all_rows else missing_patterns(values):
        if _count(subjects[present]) >= limit and not present.all():
            for group in _singled_out(design[present], subjects[present], variables, limit):
                yield f"{group}, among those with {features[positions[0]]}"


def _singled_out(
    design: np.ndarray, subjects: np.ndarray, variables: Sequence[Variable], limit: int
) -> Iterator[str]:
    """Word the small groups that X'Y sums by themselves."""
    found = []
    columns = iter(design.T)
    for variable in variables:
        for position in range(variable.width):
            for members, what in _sides(next(columns), variable, position):
                if 0 < _count(subjects[members]) < limit:
                    found.append(f" has {_count(subjects[members])} {what}")
    yield from found
    if found or limit < 2 or not design.size:
        return
    # A subject with a leverage of 1 is a combination of the columns, such as the only man who is a patient.
    centred = design - design.mean(axis=0)
    scaled = np.c_[np.ones(len(design)), centred / np.maximum(np.abs(centred).max(axis=0), 1e-9)]
    basis, singular, _ = np.linalg.svd(scaled, full_matrices=False)
    basis = basis[:, singular > 1e-6 * singular[0]]
    by_subject = pd.DataFrame(basis).groupby(subjects)
    if ((by_subject.sum() ** 2).sum(axis=1) / by_subject.size()).max() > 1 - 1e-9:
        yield f" has 1 who is singled out by {listed([variable.name for variable in variables], 20)}"


def _sides(column: np.ndarray, variable: Variable, position: int) -> list[tuple[np.ndarray, str]]:
    """The sets of rows that one of a variable's design columns sums apart from the rest, with their words."""
    if variable.labels:
        return [(column > 0, f"with {variable.name} {variable.labels[position]!r}")]
    if position:
        return [(column != 0, f"whose {variable.name} is over the knot {variable.knots[position - 1]:g}")]
    # A number may be a code, such as 1 and 2 for sex, or be the same for nearly everyone.
    numbers, counts = np.unique(column, return_counts=True)
    if len(numbers) == 2:
        return [(column == number, f"with {variable.name} {number:g}") for number in numbers]
    return [
        (column != usual, f"whose {variable.name} is not {usual:g}")
        for usual in numbers[counts > len(column) / 2]
    ]


def _design(sums: DesignSums, batch: int) -> dict[str, Any]:
    means, products = sums.means[batch].tolist(), sums.products[batch].tolist()
    return {"rows": int(sums.counts[batch]), "means": means, "products": products}


def _blocks(sums: Sums, batch: int, values: np.ndarray) -> list[dict[str, Any]]:
    """A batch's sums, for each set of features that the same of its rows have."""
    pattern_of = {int(feature): pattern for pattern in sums.patterns for feature in pattern.features}
    return [
        {
            "features": features.tolist(),
            "design": _design(pattern_of[features[0]], batch),
            "means": sums.means[batch, features].tolist(),
            "squares": sums.squares[batch, features].tolist(),
            "products": sums.products[batch][:, features].tolist(),
        }
        for present, features in missing_patterns(values)
        if present.any()
    ]


def _unit_limits(values: np.ndarray, fewest: int) -> list[list[float]]:
    limits = feature_limits(values)
    known = (limits[1] < 1e149) & ((np.abs(values) > 0).sum(axis=0) >= fewest)
    return [[float(f"{limit:.2g}") for limit in side] for side in np.where(known, limits, 0)]


def _log_volumes(rows: Rows, names: Sequence[str]) -> Iterator[tuple[str, tuple[float, float]]]:
    for name in names:
        if len(rows) > 1 and (rows.numbers(name) > 0).all():
            logs = np.log(rows.numbers(name))
            yield name, (round(float(logs.mean()), 2), round(float(logs.std(ddof=1)), 2))


def _common_scanners(rows: Rows, subjects: np.ndarray, skipped: Sequence[str], limit: int) -> Protocols:
    """The scan parameters that a model notes, but for those with a value that few subjects have."""
    common = {}
    for column, seen in learn_protocols(rows.table, set(skipped)).items():
        keys = label_keys(rows.labels(column))
        if all(_count(subjects[keys == key]) >= limit for key in set(keys) - {""}):
            common[column] = seen
    return common
