"""Linear regression model normalization: take out what the scan parameters predict."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from radharm import Corrector, InputError, Rows
from radharm.toolkit import (
    RANGE_MARGIN,
    Bins,
    CategoricalOption,
    PredictorsOption,
    Term,
    check_term,
    column_of,
    design_matrix,
    false_discovery_rates,
    learn_terms,
    listed,
    predict,
    regress,
    term_matrix,
    term_values,
)
from radharm_plugins.correctors.coverage import departures, falls_in, gaps, relations
from radharm_plugins.correctors.zscore import mean_and_deviation

# The features of one sequence: their `positions`, all their `terms`, the `used` ones, and the `slopes`;
# the `relations` among the terms that vary, and the `gaps` of features that only some rows had.
Group = dict[str, Any]


class Lrm(Corrector):
    """Regress each feature on the scan parameters, subtract the prediction where significant, and z-score.

    In a wide table, `acq_te_ms` stands for `T2_acq_te_ms` with the features that start with `T2_`.

    Options:
        predictors: The scan parameters. Columns of text are labels.
        categorical: The predictors whose numbers are labels.
        fdr: The false discovery rate of the regressions' F-tests, over all features.
        min_batch_size: A label with fewer rows is left out of the fit, and is not corrected.
    """

    name = "lrm"

    predictors: PredictorsOption
    categorical: CategoricalOption = ()
    fdr: Annotated[float, Field(gt=0, le=1)] = 0.05
    min_batch_size: Annotated[int, Field(ge=2)] = 5

    def columns_needed(self) -> list[str]:
        if not self.__sklearn_is_fitted__():
            return [column_of(variable) for variable in self.predictors]
        return list(dict.fromkeys(_name(term) for group in self.groups_ for term in group["terms"]))

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        self.unused_: dict[str, str] = {}
        self.groups_ = list(self._sequences(rows))
        self._learn_terms(values, rows)
        values, rows = values[~rows.refused], rows.usable()

        p_values = np.ones(values.shape[1])
        for group, present in self._scanned(values):
            group["used"] = self._independent(group["terms"], rows.where(present))
            design = design_matrix(rows.where(present), group["used"])
            if group["used"] and design.shape[1] >= len(design) - 2:
                names = listed(map(_name, group["used"]), 20)
                raise InputError(f"{self.name}: {len(design)} rows are too few for the predictors {names}.")
            own = values[np.ix_(present, group["positions"])]
            fit = regress(own, design)
            group["slopes"], p_values[group["positions"]] = fit.slopes, fit.p_value
            group["relations"] = relations(design_matrix(rows.where(present), _varied(group)))
            group["gaps"] = list(gaps(own, design))

        self.significant_ = np.zeros(values.shape[1], dtype=bool)
        self.significant_[~self.untouched] = false_discovery_rates(p_values[~self.untouched]) <= self.fdr
        for group in self.groups_:
            group["slopes"] = group["slopes"] * self.significant_[group["positions"]]
        before = mean_and_deviation(values)[1]
        self.mean_, self.deviation_ = mean_and_deviation(self._residuals(values, rows))
        # Where the predictors leave nothing but rounding error, a z-score would blow that up.
        self.deviation_ = np.where(self.deviation_ < 1e-10 * before, before, self.deviation_)

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        for group, present in self._scanned(values):
            own = rows.where(present)
            for term in group["terms"]:
                check_term(own, term)
            _check_relations(own, group)
        return (self._residuals(values, rows) - self.mean_) / self.deviation_

    def findings(self) -> list[str]:
        lines = [
            f"regression on {listed(map(_name, group['used']), 30) or 'nothing'}: subtracted from "
            f"{self.significant_[group['positions']].sum()} of {len(group['positions'])} features"
            for group in self.groups_
        ]
        for reason in dict.fromkeys(self.unused_.values()):
            names = [name for name in self.unused_ if self.unused_[name] == reason]
            lines.append(f"predictors dropped ({len(names)}), {reason}: {listed(names, 40)}")
        return lines

    def _sequences(self, rows: Rows) -> Iterator[Group]:
        """Group the features by the predictor columns that belong to them."""
        names = [column_of(variable) for variable in self.predictors]
        columns = [column for column in rows.columns if isinstance(column, str)]
        prefixes = {c.removesuffix(name) for c in columns for name in names if c.endswith(f"_{name}")}
        prefixes |= {column[: column.index("_acq_") + 1] for column in columns if "_acq_" in column}
        positions: dict[str, list[int]] = {}
        for position, feature in enumerate(self.features_):
            positions.setdefault(max(filter(feature.startswith, prefixes), key=len, default=""), []).append(
                position
            )
        for name in names:
            if not any(prefix + name in rows for prefix in positions):
                rows.cells(name)  # Raises, with the nearest name, unless the column is there as it is.
        for prefix, members in positions.items():
            variables = [_own(variable, prefix, rows) for variable in self.predictors]
            yield {
                "positions": np.array(members),
                "variables": [v for v in variables if column_of(v) in rows],
            }

    def _learn_terms(self, values: np.ndarray, rows: Rows) -> None:
        """Leave out rows with a missing parameter or a rare label, until what remains has neither."""
        for group, present in self._scanned(values):
            empty = [v for v in group["variables"] if not rows.where(present).labels(column_of(v)).any()]
            self.unused_.update({column_of(variable): "no values" for variable in empty})
            group["variables"] = [variable for variable in group["variables"] if variable not in empty]
        if not any(group["variables"] for group in self.groups_):
            raise InputError(f"{self.name} has nothing to regress on: {listed(self.unused_)} has no values.")
        rare: dict[str, list[str]] = {}
        left_out = -1
        while left_out < rows.refused.sum():
            left_out = rows.refused.sum()
            for group, present in self._scanned(values):
                own = rows.where(present).usable()
                labels = [c for c in map(column_of, group["variables"]) if self._is_categorical(c)]
                group["terms"] = learn_terms(own, group["variables"], labels) if group["variables"] else []
                for term in group["terms"]:
                    self._note(term, own, rare.setdefault(_name(term), []))

    def _note(self, term: Term, rows: Rows, rare: list[str]) -> None:
        """Record what was seen of a term, and move its rare labels out of it."""
        if "levels" not in term:
            self.seen_.setdefault("ranges", {})[_name(term)] = [term["low"], term["high"]]
            return
        counts = np.bincount(term_values(rows.usable(), term).astype(int), minlength=len(term["levels"]))
        sizes = dict(zip(term["levels"], counts.tolist(), strict=True))
        rare += [label for label, size in sizes.items() if size < self.min_batch_size]
        term.update(
            levels=[label for label in sizes if label not in rare], rare=rare, needed=self.min_batch_size
        )
        if not term["levels"]:
            raise InputError(f"{self.name}: no label of {_name(term)} has {self.min_batch_size} usable rows.")
        term_values(rows, term)
        self.seen_.setdefault("batches", {})[_name(term)] = sizes

    def _is_categorical(self, column: str) -> bool:
        return any(column == name or column.endswith(f"_{name}") for name in self.categorical)

    def _independent(self, terms: Sequence[Term], rows: Rows) -> list[Term]:
        used, known = [], np.ones((len(rows), 1))
        for term in terms:
            matrix = term_matrix(rows, term)
            wider = np.hstack([known, matrix])
            if np.linalg.matrix_rank(wider, rtol=1e-9) > np.linalg.matrix_rank(known, rtol=1e-9):
                used.append(term)
                known = wider
            else:
                self.unused_[_name(term)] = "determined by those before" if matrix.any() else "constant"
        return used

    def _scanned(self, values: np.ndarray) -> Iterator[tuple[Group, np.ndarray]]:
        """Each group, with the rows that have it: a patient without a sequence needs no parameter of it."""
        return ((group, ~np.isnan(values[:, group["positions"]]).all(axis=1)) for group in self.groups_)

    def _residuals(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        for group, present in self._scanned(values):
            design = design_matrix(rows.where(present), group["used"])
            predicted = predict(design, group["slopes"])
            for gap in group["gaps"]:
                predicted[np.ix_(falls_in(design, gap), gap["features"])] = np.nan
            values[np.ix_(present, group["positions"])] -= predicted
        return values


def _name(term: Term) -> str:
    return column_of(term["variable"])


def _varied(group: Group) -> list[Term]:
    return [term for term in group["terms"] if "levels" in term or term["low"] < term["high"]]


def _check_relations(rows: Rows, group: Group) -> None:
    """Where predictors always went together in the fit, it cannot say which of them had the effect."""
    if not group["relations"].any():
        return
    terms = _varied(group)
    matrices = [term_matrix(rows, term) for term in terms]
    distances = departures(np.hstack(matrices), group["relations"])
    by_term = np.split(distances, np.cumsum([matrix.shape[1] for matrix in matrices[:-1]]), axis=1)
    for limit, report in ((RANGE_MARGIN, rows.refuse), (1e-6, rows.mark)):
        for term, own in zip(terms, by_term, strict=True):
            reason = f"the fit saw no such {_name(term)} together with this row's other predictors"
            report(np.asarray((own > limit).any(axis=1)), reason)


def _own(variable: str | Bins, prefix: str, rows: Rows) -> str | Bins:
    """The variable as a sequence has it, where the table has such a column."""
    column = prefix + column_of(variable)
    if column not in rows:
        return variable
    return column if isinstance(variable, str) else {"column": column, "edges": variable["edges"]}
