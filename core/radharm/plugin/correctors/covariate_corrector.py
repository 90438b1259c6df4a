"""The base classes for batch correctors that allow for who is in each batch: covariates, and subjects."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field, FiniteFloat

from radharm.data.labels import label_keys, unify_labels
from radharm.errors import InputError, listed
from radharm.options.roles import CategoricalOption, CovariatesOption, ReferenceOption, Role, SubjectOption
from radharm.options.section import Names
from radharm.plugin.correctors.batch_corrector import BatchCorrector
from radharm.plugin.fitting.batches import columns_of
from radharm.plugin.fitting.covariate_units import covariate_range, is_far, require_one_unit
from radharm.plugin.fitting.design import (
    Term,
    choose_knots,
    design_matrix,
    learn_terms,
    term_matrix,
    term_values,
)
from radharm.plugin.fitting.rows import Rows
from radharm.plugin.fitting.subjects import number_subjects
from radharm.plugin.fitting.sums import DesignSums, Sums, sum_design
from radharm.plugin.state import StoredState, rename_keys

log = logging.getLogger(__name__)

# Up to this share of a new batch's rows, covariates far outside the fitted range are taken for slips.
_STRAY_SHARE = 0.1

_Knots = Annotated[list[FiniteFloat], AfterValidator(lambda knots: sorted(set(knots))), Field(min_length=3)]


class CovariateCorrector(BatchCorrector):
    """A batch corrector that allows for batches having different patients, and for a reference batch.

    In `learn`, `self.covariate_matrix(rows)` gives the covariates as numbers. If `correct` reads them too,
    set `corrects_with_covariates = True` and call `design_matrix(rows, self.terms_)` there.

    Args:
        covariates: Columns whose effect is biology and is kept.
        categorical: The covariates whose numbers are labels.
        smooth: The covariates whose effect is a curve and not a line, such as age over a lifetime.
        knots: Three or more knots for a curve, such as `{age: [20, 45, 70]}`. By default, quantiles.
        reference: The batch that stays as it is and that the others are moved to. A method that
            `starts_from_one_batch` then needs no other.

    Attributes:
        terms_: A `Term` for each covariate, with its labels, or as its range the mean and 2.5 SD each way.

    Example:
        >>> import numpy as np
        >>> from radharm.testing import example_table
        >>> from radharm.toolkit import CovariateCorrector, regress
        >>> class Shift(CovariateCorrector):
        ...     name = "shift"
        ...     def learn(self, values, rows):
        ...         batches = np.eye(len(self.batches_))[rows.batch]
        ...         fit = regress(values, np.hstack([batches, self.covariate_matrix(rows)]))
        ...         effects = fit.slopes[: len(self.batches_)]
        ...         self.shift_ = effects - effects[self.reference_position() or 0]
        ...     def correct(self, values, rows):
        ...         return values - self.shift_[rows.batch]
        >>> Shift(batch="acq_kernel", covariates="age", reference="SOFT").fit(example_table()).findings()[1:]
        ['reference batch: SOFT', 'keeps the effect of age (a number)']
    """

    #: Whether `correct` reads the covariates. If so, new rows need them, and the outcome must not be one.
    corrects_with_covariates: ClassVar[bool] = False

    covariates: CovariatesOption = ()
    categorical: CategoricalOption = ()
    smooth: Names = ()
    knots: Mapping[str, _Knots] = field(default_factory=dict)
    reference: ReferenceOption = None

    state_version = 2
    terms_: list[Term] = field(init=False)

    @classmethod
    def upgrade_state(cls, state: StoredState, version: int) -> StoredState:
        for term in state["terms_"]:
            rename_keys(term, makers="manufacturers")
        return state

    def columns_needed(self) -> list[str]:
        if self.corrects_with_covariates:
            return [*super().columns_needed(), *self.covariates]
        return super().columns_needed()

    def columns_fitted(self) -> list[str]:
        return [*super().columns_fitted(), *self.covariates]

    def design_terms(self) -> Sequence[Term]:
        return self.terms_

    def summary_obstacle(self) -> str | None:
        self._check_covariate_options()
        obstacle, without_knots = super().summary_obstacle(), set(self.smooth).difference(self.knots)
        if not obstacle and self.role_columns(Role.SUBJECT):
            return "`subject` compares rows of different batches, so it needs the rows"
        if not obstacle and without_knots:
            return f"all sites need the same curve, so set `knots: {{{min(without_knots)}: [A, B, C]}}`"
        return obstacle

    def fit_sums(self, sums: Sums) -> None:
        self.terms_ = list(sums.terms)
        self._require_estimable(sums.design)
        super().fit_sums(sums)

    def adopt_sums(self, sums: Sums) -> None:
        labels, column = self.batches_[-len(sums.counts) :], 0
        for term in self.terms_:
            require_one_unit(term, sums.design, column, labels, new=True)
            column += term.width
        super().adopt_sums(sums)

    def prepare_fit(self, rows: Rows) -> None:
        self._check_covariate_options()
        # The first call refuses rows without their covariates, so that they do not count for their batch.
        # The second sees no rows of small batches, so that their labels do not count for the covariates.
        for term in learn_terms(rows, self.covariates, self.categorical):
            _refuse_lone_labels(rows.usable(), term)
        super().prepare_fit(rows.usable())
        super().check_rows(rows)
        self.terms_ = learn_terms(rows.usable(), self.covariates, self.categorical)
        for term in self.terms_:
            if term.low < term.high:
                numbers = rows.usable().numbers(term.column)
                term.low, term.high = covariate_range(numbers.mean(), numbers.std())
            if term.column not in (*self.smooth, *self.knots):
                continue
            if not term.is_numeric:
                raise InputError(f"{self.name}: `smooth` needs numbers, and {term.column!r} holds labels.")
            term.knots = self.knots.get(term.column) or choose_knots(rows.usable().numbers(term.column))

    def prepare_adoption(self, rows: Rows) -> None:
        if self.corrects_with_covariates:
            for term in self.terms_:
                term_values(rows, term)  # Rows that this refuses do not count for their batch.
        for term in self.terms_:
            if term.column in rows and len(rows.usable()):
                self._check_new_covariate(rows.usable(), term)
        super().prepare_adoption(rows.usable())

    def check_rows(self, rows: Rows) -> None:
        super().check_rows(rows)
        if not self.corrects_with_covariates:
            return
        for term in self.terms_:
            values = term_values(rows, term)
            if term.is_numeric:
                # A code such as 999 for an unknown age would move every feature of its row.
                rows.mark(is_far(term, values), f"{term.column} is far outside the fitted range")

    def findings(self) -> list[str]:
        lines = super().findings()
        reference = self.reference_position()
        if reference is not None:
            lines.append(f"reference batch: {self.batches_[reference]}")
        for term in self.terms_:
            lines.append(f"keeps the effect of {term.column} ({_kind_of(term)})")
        return lines

    def reference_position(self) -> int | None:
        """Find the reference batch's position in `batches_`; None if the option `reference` is not set."""
        if self.reference is None:
            return None
        return self.batch_position(self.reference)

    def leave_unlearnable(self, has_values: np.ndarray, constant: np.ndarray) -> None:
        """In `learn`, leave alone the features whose batch effect cannot be estimated.

        Args:
            has_values: Batches by features: whether the batch has any value of the feature.
            constant: Batches by features: whether those values are all the same.

        Example:
            >>> import numpy as np
            >>> from radharm.toolkit import CovariateCorrector, is_constant
            >>> class Mine(CovariateCorrector):
            ...     def learn(self, values, rows):
            ...         batches = [values[rows.batch == batch] for batch in range(len(self.batches_))]
            ...         has_values = np.array([np.isfinite(batch).any(axis=0) for batch in batches])
            ...         constant = np.array([is_constant(batch) for batch in batches])
            ...         self.leave_unlearnable(has_values, constant)
        """
        self.leave_alone(constant.sum(axis=0) > 0, "constant within a batch")
        self.leave_alone(has_values.sum(axis=0) < min(2, len(has_values)), "values in one batch only")
        reference = self.reference_position()
        if reference is not None:
            self.leave_alone(~has_values[reference], "no values in the reference batch")

    def covariate_matrix(self, rows: Rows) -> np.ndarray:
        """In `learn`, give the covariates' design matrix, and check that their effects can be estimated.

        Args:
            rows: The rows that `learn` was given.

        Returns:
            Rows by columns, as `design_matrix` gives them. There is no column without covariates.

        Raises:
            InputError: The rows are too few, or a covariate is confounded with the batch.

        Example:
            >>> from radharm.testing import example_table
            >>> from radharm.toolkit import CovariateCorrector
            >>> class Mine(CovariateCorrector):
            ...     def learn(self, values, rows):
            ...         print(self.covariate_matrix(rows).shape)
            >>> mine = Mine(batch="acq_kernel", covariates=["age", "grade"]).fit(example_table())
            (80, 2)
        """
        matrix = design_matrix(rows, self.terms_)
        self._require_estimable(sum_design(matrix, rows.batch))
        return matrix

    def _check_covariate_options(self) -> None:
        for option in ("categorical", "smooth", "knots"):
            others = [name for name in getattr(self, option) if name not in self.covariates]
            if others:
                raise InputError(
                    f"{self.name}: `{option}` names {listed(others)}, which `covariates` does not."
                )

    def _check_new_covariate(self, rows: Rows, term: Term) -> None:
        """Keep another unit, stray codes and unknown labels from passing unnoticed into a new batch's fit."""
        # Rows of their own, so that a missing covariate refuses none of those to adopt.
        own = Rows(pd.DataFrame({term.column: rows.cells(term.column)}))
        matrix, known = term_matrix(own, term), ~own.refused
        if not term.is_numeric:
            if unknown := sorted(set(own.labels(term.column)[~known]) - {""}):
                message = "%s was fitted with %s %s, so it cannot allow for %s. Are they spelled alike?"
                log.warning(message, self.name, term.column, listed(term.levels), listed(map(repr, unknown)))
            return
        batch, labels = pd.factorize(unify_labels(self.batch_labels(rows)))
        far = is_far(term, own.numbers(term.column))
        stray = far & (np.bincount(batch, far) <= _STRAY_SHARE * np.bincount(batch))[batch]
        rows.refuse(stray, f"{term.column} is far outside the fitted range")
        known &= ~stray
        known &= (np.bincount(batch, known) >= self.min_batch_size)[batch]
        if known.any():
            require_one_unit(term, sum_design(matrix[known], batch[known]), 0, list(labels), new=True)

    def _require_estimable(self, design: DesignSums) -> None:
        batches, rows, columns = len(self.batches_), design.counts.sum(), 0
        for term in self.terms_:
            require_one_unit(term, design, columns, self.batches_, new=False)
            columns += term.width
            so_far = design.transformed(np.eye(design.means.shape[1], columns))
            rank = len(so_far.root()) - 1
            if batches + rank >= rows - 1:
                raise InputError(
                    f"{rows} rows are too few for {batches} batches and the covariate "
                    f"{term.column!r} ({_kind_of(term)})."
                )
            if so_far.rank() < rank:
                raise InputError(
                    f"The covariate {term.column!r} is confounded with the batch "
                    f"{listed(map(repr, columns_of(self.batch)))}: these rows cannot tell the effect of "
                    "one from that of the other."
                    + (
                        f" Do all batches spell its labels alike? {listed(term.levels)}."
                        if term.levels
                        else ""
                    )
                )

    def _check_outcome(self, table: pd.DataFrame, outcome: Any) -> None:
        if not self.corrects_with_covariates or outcome is None or np.ndim(outcome) != 1:
            return
        outcome_codes = pd.factorize(np.asarray(outcome, dtype=object))[0]
        for name in self.covariates:
            covariate_codes = pd.factorize(label_keys(Rows(table).cells(name)))[0]
            if _same_grouping(covariate_codes, outcome_codes):
                raise InputError(
                    f"The covariate {name!r} is the outcome. {self.name} reads covariates when it "
                    "transforms, so it would write the answer into the features. Leave it out, "
                    "or use `adaptive`, which reads them only in the fit."
                )


class SubjectCorrector(CovariateCorrector):
    """A `CovariateCorrector` that estimates batch effects within subjects, where the table names them.

    Only `learn` and `learn_new_batches` read the subject, so that a model holds no ID and corrects
    new subjects.

    Args:
        subject: The columns that say which rows show the same patient, volunteer or phantom insert.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm.toolkit import SubjectCorrector
        >>> class Mine(SubjectCorrector):
        ...     def learn(self, values, rows):
        ...         print(self.subject_codes(rows).max() + 1 < len(rows))
        >>> mine = Mine(batch="acq_kernel", subject="patient_id").fit(example_table())
        True
    """

    subject: SubjectOption = None

    state_version = 1

    def columns_fitted(self) -> list[str]:
        return [*super().columns_fitted(), *(self.subject or ())]

    def subject_codes(self, rows: Rows) -> np.ndarray:
        """In `learn` or `learn_new_batches`, number the rows' subjects from 0.

        A row is a subject of its own if the option `subject` is not set, if its cell is empty, or if a table
        to adopt lacks the column.
        """
        names = self.subject or ()
        is_adopting = self.__sklearn_is_fitted__()
        if is_adopting and not all(name in rows for name in names):
            names = ()
        return number_subjects(rows, names)


def _refuse_lone_labels(rows: Rows, term: Term) -> None:
    """Refuse each row that alone has its label, since the label's stored effect would be that row."""
    if not term.is_numeric:
        codes = term_values(rows, term)
        lone = ~pd.Series(codes).duplicated(keep=False).to_numpy()
        if not lone.all():  # Such a column is no covariate at all, which a later check says.
            rows.refuse(lone, f"no other row has its {term.column}")


def _same_grouping(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two columns of codes, numbered as they first appear, put the same rows together."""
    return np.array_equal(first, second) and 0 < first.max() < len(first) - 1


def _kind_of(term: Term) -> str:
    if term.knots:
        return f"a spline with {len(term.knots)} knots"
    if term.is_numeric:
        return "a number"
    if len(term.levels) == 1:
        return f"{term.levels[0]} only"
    return f"{len(term.levels)} labels"
