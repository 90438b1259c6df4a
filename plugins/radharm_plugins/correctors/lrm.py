"""Linear regression model normalization: take out what the scan parameters predict.

Distances are in the design's own units, where a parameter's fitted range, or another label, is 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from radharm import Corrector, InputError, Rows
from radharm.toolkit import (
    RANGE_MARGIN,
    Bins,
    CategoricalOption,
    LinearMap,
    PredictorsOption,
    Sums,
    Term,
    check_term,
    column_of,
    count_subjects,
    design_matrix,
    f_test,
    false_discovery_rates,
    learn_terms,
    listed,
    missing_patterns,
    predict,
    rename_keys,
    rounded_range,
    term_matrix,
    term_values,
)
from radharm_plugins.citations import LRM


@dataclass
class Gap:
    """Features that only some training rows had, with the `relations` and the range of those rows' design."""

    features: np.ndarray
    relations: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _with_intercept(design: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(design)), design])


def relations(root: np.ndarray) -> np.ndarray:
    """Find the columns of a design that are linear functions of earlier ones, from a matrix with its X'X.

    Returns:
        Weights, with a row for the intercept and for each column. For a dependent column they give its
        value less what the earlier columns predict for it. For an independent column they are zero.
    """
    weights, free = np.zeros((root.shape[1],) * 2), [0]
    for column in range(1, root.shape[1]):
        if np.linalg.matrix_rank(root[:, [*free, column]], rtol=1e-9) > len(free):
            free.append(column)
        else:
            weights[free, column] = -np.linalg.lstsq(root[:, free], root[:, column], rcond=None)[0]
            weights[column, column] = 1
    return weights[:, 1:]


def departures(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far each cell is from what the `relations` of the fit would have it be."""
    return np.abs(predict(_with_intercept(design), weights))


def gaps(values: np.ndarray, design: np.ndarray) -> Iterator[Gap]:
    """The features whose rows lack a label, a combination or a stretch of a range that other rows have."""
    for present, features in missing_patterns(values):
        if present.any() and not present.all():
            covered = design[present]
            low, high = np.reshape([rounded_range(column) for column in covered.T], (-1, 2)).T
            root = np.asarray(np.linalg.qr(_with_intercept(covered), mode="r"))
            gap = Gap(features, relations(root), low, high)
            if falls_in(design[~present], gap).any():
                yield gap


def gaps_in_sums(sums: Sums) -> Iterator[Gap]:
    """The same from summaries, whose ranges are known for whole sites only."""
    for pattern in sums.patterns:
        has_values, root = pattern.counts > 0, pattern.root()
        if has_values.any() and (len(root) < len(sums.design.root()) or not has_values.all()):
            low, high = sums.ranges[has_values].transpose(2, 0, 1)
            yield Gap(pattern.features, relations(root), low.min(axis=0), high.max(axis=0))


def falls_in(design: np.ndarray, gap: Gap) -> np.ndarray:
    """Which rows lie too far from those that had the gap's features."""
    beyond = np.maximum(gap.low - design, design - gap.high)
    return (np.maximum(beyond, departures(design, gap.relations)) > RANGE_MARGIN).any(axis=1)


@dataclass
class Group:
    """The features of one sequence, and their regression. A table that is not wide has one group."""

    #: Where the features stand in `features_`.
    positions: np.ndarray
    #: The predictors, as this sequence's columns, and a term for each.
    variables: list[str | Bins]
    terms: list[Term] = field(default_factory=list)
    #: The terms that the regression uses: those that earlier ones do not determine.
    used: list[Term] = field(default_factory=list)
    #: The columns of their design matrix by features. Zero for features without a significant regression.
    slopes: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    #: How the terms that vary depended on each other in the fit: see the function `relations`.
    relations: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    gaps: list[Gap] = field(default_factory=list)


class Lrm(Corrector):
    """Regress each feature on the scan parameters, subtract the prediction where significant, and z-score.

    In a wide table, `acq_te_ms` stands for `T2_acq_te_ms` with the features that start with `T2_`.

    Args:
        predictors: The scan parameters. Columns of text are labels.
        categorical: The predictors whose numbers are labels.
        fdr: The false discovery rate of the regressions' F-tests, over all features.
        min_batch_size: A label with fewer subjects is left out of the fit, and is not corrected.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.lrm import Lrm
        >>> lrm = Lrm(predictors=["acq_kernel", "acq_exposure_mas"]).fit(example_table())
        >>> set(lrm.transform(example_table())["status"])
        {'ok'}
    """

    name = "lrm"
    citations = LRM

    predictors: PredictorsOption
    categorical: CategoricalOption = ()
    fdr: Annotated[float, Field(gt=0, le=1)] = 0.05
    min_batch_size: Annotated[int, Field(ge=2)] = 5

    state_version = 2
    groups_: list[Group] = field(init=False)
    #: The predictors that were dropped, each with the reason.
    unused_: dict[str, str] = field(init=False)
    #: Which features have their prediction subtracted.
    significant_: np.ndarray = field(init=False)
    mean_: np.ndarray = field(init=False)
    sd_: np.ndarray = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        rename_keys(state, deviation_="sd_")
        for group in state["groups_"]:
            for term in [*group["terms"], *group["used"]]:
                rename_keys(term, makers="manufacturers", needed="min_rows")
        return state

    def columns_needed(self) -> list[str]:
        if not self.__sklearn_is_fitted__():
            return [column_of(variable) for variable in self.predictors]
        names = []
        for group in self.groups_:
            names += [term.column for term in group.terms]
        return list(dict.fromkeys(names))

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        self.unused_ = {}
        self.groups_ = list(self._sequences(rows))
        self._learn_terms(values, rows)
        values, rows = values[~rows.refused], rows.usable()

        fitted = []
        for group, present in self._groups_with_rows(values):
            own, own_rows = values[np.ix_(present, group.positions)], rows.where(present)
            sums = Sums.of(own, design=design_matrix(own_rows, group.terms))
            fitted.append(self._choose_terms(group, sums))
            group.gaps = list(gaps(own, design_matrix(own_rows, group.used)))
        self._regress(fitted)

    def learn_from_sums(self, sums: Sums) -> None:
        terms = list(sums.terms)
        group = Group(np.arange(len(self.features_)), [term.variable for term in terms], terms)
        self.unused_, self.groups_ = {}, [group]
        totals = sums.design.counts @ sums.design.means
        for term, own in zip(terms, _columns(terms), strict=True):
            if term.is_numeric:
                self.seen_.setdefault("ranges", {})[term.column] = [term.low, term.high]
                continue
            sizes = np.r_[sums.design.counts.sum() - totals[own].sum(), totals[own]].round().astype(int)
            term.min_rows = self.min_batch_size
            self.seen_.setdefault("batches", {})[term.column] = dict(
                zip(term.levels, sizes.tolist(), strict=True)
            )
            if sizes.min() < self.min_batch_size:
                raise InputError(
                    f"{self.name}: {term.column} {term.levels[sizes.argmin()]!r} has fewer than "
                    f"{self.min_batch_size} rows. Summarize the tables without them."
                )
        used = self._choose_terms(group, sums)
        group.gaps = list(gaps_in_sums(used))
        self._regress([used.pooled()])

    def design_terms(self) -> Sequence[Term]:
        return self.groups_[0].terms

    def linear_map(self) -> LinearMap:
        [group] = self.groups_
        slopes = _selection(group.terms, group.used) @ group.slopes
        return LinearMap(1 / self.sd_, -self.mean_ / self.sd_, -slopes / self.sd_)

    def _choose_terms(self, group: Group, sums: Sums) -> Sums:
        """Drop the terms that earlier ones determine, and give the sums with the others as the design."""
        group.used, rank = [], 1
        for term in group.terms:
            wider = len(sums.design.transformed(_selection(group.terms, [*group.used, term])).root())
            if wider > rank:
                group.used.append(term)
                rank = wider
            else:
                varies = len(sums.design.transformed(_selection(group.terms, [term])).root()) > 1
                self.unused_[term.column] = "determined by those before" if varies else "constant"
        selection, rows = _selection(group.terms, group.used), sums.design.counts.sum()
        if group.used and selection.shape[1] >= rows - 2:
            names = _listed_columns(group.used, 20)
            raise InputError(f"{self.name}: {rows} rows are too few for the predictors {names}.")
        varying = _selection(group.terms, _varying_terms(group))
        group.relations = relations(sums.design.transformed(varying).root())
        return sums.with_design(selection)

    def _regress(self, sums_of_groups: Sequence[Sums]) -> None:
        """Fit each group's slopes, keep the significant ones, and standardize what they leave."""
        p_values, self.mean_, self.sd_ = np.ones((3, len(self.features_)))
        for group, sums in zip(self.groups_, sums_of_groups, strict=True):
            group.slopes, left = sums.regression()
            r2 = (sums.squares - left.squares)[0].clip(0) / np.where(sums.squares > 0, sums.squares, 1)[0]
            ranks = sums.ranks()
            p_values[group.positions] = f_test(r2, ranks, sums.counts[0] - ranks - 1)
        self.significant_ = np.zeros(len(p_values), dtype=bool)
        self.significant_[~self.untouched] = false_discovery_rates(p_values[~self.untouched]) <= self.fdr
        for group, sums in zip(self.groups_, sums_of_groups, strict=True):
            group.slopes = group.slopes * self.significant_[group.positions]
            left = sums.mapped(LinearMap(slopes=-group.slopes))
            self.mean_[group.positions] = left.means[0]
            # Where the predictors leave nothing but rounding error, a z-score would blow that up.
            self.sd_[group.positions] = np.select([left.sds > 0, sums.sds > 0], [left.sds, sums.sds], 1)[0]

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        for group, present in self._groups_with_rows(values):
            group_rows = rows.where(present)
            for term in group.terms:
                check_term(group_rows, term)
            _check_relations(group_rows, group)
        return (self._residuals(values, rows) - self.mean_) / self.sd_

    def findings(self) -> list[str]:
        lines = []
        for group in self.groups_:
            significant = self.significant_[group.positions].sum()
            lines.append(
                f"regression on {_listed_columns(group.used, 30) or 'nothing'}: subtracted from "
                f"{significant} of {len(group.positions)} features"
            )
        for reason in dict.fromkeys(self.unused_.values()):
            names = [name for name in self.unused_ if self.unused_[name] == reason]
            lines.append(f"predictors dropped ({len(names)}), {reason}: {listed(names, 40)}")
        return lines

    def _sequences(self, rows: Rows) -> Iterator[Group]:
        """Group the features by the predictor columns that belong to them."""
        names = [column_of(variable) for variable in self.predictors]
        prefixes = _sequence_prefixes(rows, names)
        positions: dict[str, list[int]] = {}
        for position, feature in enumerate(self.features_):
            longest_prefix = max(filter(feature.startswith, prefixes), key=len, default="")
            positions.setdefault(longest_prefix, []).append(position)
        for name in names:
            if not any(prefix + name in rows for prefix in positions):
                rows.cells(name)  # Raises, with the nearest name, unless the column is there as it is.
        for prefix, members in positions.items():
            variables = [_in_sequence(variable, prefix, rows) for variable in self.predictors]
            yield Group(
                np.array(members), [variable for variable in variables if column_of(variable) in rows]
            )

    def _learn_terms(self, values: np.ndarray, rows: Rows) -> None:
        """Leave out rows with a missing parameter or a rare label, until what remains has neither."""
        for group, present in self._groups_with_rows(values):
            for variable in list(group.variables):
                if not rows.where(present).labels(column_of(variable)).any():
                    self.unused_[column_of(variable)] = "no values"
                    group.variables.remove(variable)
        if not any(group.variables for group in self.groups_):
            raise InputError(f"{self.name} has nothing to regress on: {listed(self.unused_)} has no values.")
        rare: dict[str, list[str]] = {}
        left_out = -1
        while left_out < rows.refused.sum():
            left_out = rows.refused.sum()
            for group, present in self._groups_with_rows(values):
                if not group.variables:
                    continue
                usable = rows.where(present).usable()
                categorical = list(filter(self._is_categorical, map(column_of, group.variables)))
                group.terms = learn_terms(usable, group.variables, categorical)
                for term in group.terms:
                    if term.is_numeric:
                        self.seen_.setdefault("ranges", {})[term.column] = [term.low, term.high]
                    else:
                        self._remove_rare_labels(term, usable, rare.setdefault(term.column, []))

    def _remove_rare_labels(self, term: Term, rows: Rows, rare: list[str]) -> None:
        """Move a term's rare labels from its levels to `rare`, and refuse their rows."""
        usable = rows.usable()
        labels = np.array(term.levels, dtype=object)[term_values(usable, term).astype(int)]
        sizes = {label: int((labels == label).sum()) for label in term.levels}
        subjects = count_subjects(usable, labels, self.min_batch_size)
        rare += [label for label in sizes if subjects.get(label, 0) < self.min_batch_size]
        term.levels = [label for label in sizes if label not in rare]
        term.rare, term.min_rows = rare, self.min_batch_size
        if not term.levels:
            raise InputError(f"{self.name}: no label of {term.column} has {self.min_batch_size} subjects.")
        term_values(rows, term)
        self.seen_.setdefault("batches", {})[term.column] = sizes

    def _is_categorical(self, column: str) -> bool:
        return any(column == name or column.endswith(f"_{name}") for name in self.categorical)

    def _groups_with_rows(self, values: np.ndarray) -> Iterator[tuple[Group, np.ndarray]]:
        """Each group, with the rows that have it: a patient without a sequence needs no parameter of it."""
        return ((group, ~np.isnan(values[:, group.positions]).all(axis=1)) for group in self.groups_)

    def _residuals(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        for group, present in self._groups_with_rows(values):
            design = design_matrix(rows.where(present), group.used)
            predicted = predict(design, group.slopes)
            for gap in group.gaps:
                predicted[np.ix_(falls_in(design, gap), gap.features)] = np.nan
            values[np.ix_(present, group.positions)] -= predicted
        return values


def _columns(terms: Sequence[Term]) -> list[np.ndarray]:
    """Where each term stands in their design matrix."""
    ends = np.cumsum([term.width for term in terms], dtype=int)
    return [np.arange(end - term.width, end) for term, end in zip(terms, ends, strict=True)]


def _selection(terms: Sequence[Term], chosen: Sequence[Term]) -> np.ndarray:
    """The matrix that takes the chosen terms' columns out of the design of all."""
    is_chosen = np.repeat([term in chosen for term in terms], [term.width for term in terms] or 0)
    return np.eye(len(is_chosen))[:, is_chosen.astype(bool)]


def _listed_columns(terms: Sequence[Term], limit: int) -> str:
    return listed([term.column for term in terms], limit)


def _sequence_prefixes(rows: Rows, predictors: Sequence[str]) -> set[str]:
    """Prefixes such as `T2_`: what stands before a predictor's name, or before `acq_`, in a column's name."""
    prefixes = set()
    for column in rows.columns:
        if not isinstance(column, str):
            continue
        if "_acq_" in column:
            prefixes.add(column[: column.index("_acq_") + 1])
        for name in predictors:
            if column.endswith(f"_{name}"):
                prefixes.add(column.removesuffix(name))
    return prefixes


def _varying_terms(group: Group) -> list[Term]:
    return [term for term in group.terms if not term.is_numeric or term.low < term.high]


def _check_relations(rows: Rows, group: Group) -> None:
    """Mark or refuse rows with a combination of predictors that the fit never saw.

    If two predictors always changed together in the fit, it cannot say which of them had the effect.
    """
    if not group.relations.any():
        return
    terms = _varying_terms(group)
    matrices = [term_matrix(rows, term) for term in terms]
    distances = departures(np.hstack(matrices), group.relations)
    by_term = np.split(distances, np.cumsum([matrix.shape[1] for matrix in matrices[:-1]]), axis=1)
    for limit, report in ((RANGE_MARGIN, rows.refuse), (1e-6, rows.mark)):
        for term, distance in zip(terms, by_term, strict=True):
            reason = f"the fit saw no such {term.column} together with this row's other predictors"
            report(np.asarray((distance > limit).any(axis=1)), reason)


def _in_sequence(variable: str | Bins, prefix: str, rows: Rows) -> str | Bins:
    """The variable as a sequence has it, where the table has such a column."""
    column = prefix + column_of(variable)
    if column not in rows:
        return variable
    if isinstance(variable, str):
        return column
    return {**variable, "column": column}
