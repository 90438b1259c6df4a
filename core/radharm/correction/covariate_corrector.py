"""What ComBat and `adaptive` share: covariates to protect, and a reference batch."""

import numpy as np

from radharm.correction.batch_corrector import BatchCorrector
from radharm.correction.batches import columns_of
from radharm.correction.design import Term, learn_terms, term_matrix
from radharm.correction.rows import Rows
from radharm.errors import InputError, listed
from radharm.options.roles import CategoricalOption, CovariatesOption, ReferenceOption


class CovariateCorrector(BatchCorrector):
    """A batch corrector that allows for batches having different patients.

    Options:
        covariates: Columns whose effect is biology and is kept.
        categorical: The covariates whose numbers are labels.
        reference: The batch that stays as it is and that the others are moved to.
    """

    covariates: CovariatesOption = ()
    categorical: CategoricalOption = ()
    reference: ReferenceOption = None

    def columns_fitted(self) -> list[str]:
        return [*super().columns_fitted(), *self.covariates]

    def prepare_fit(self, rows: Rows) -> None:
        if strays := [name for name in self.categorical if name not in self.covariates]:
            raise InputError(
                f"{self.name}: `categorical` names {listed(strays)}, which `covariates` does not."
            )
        # A row without its covariates must not count for its batch, nor a row of a small batch for a label.
        learn_terms(rows, self.covariates, self.categorical)
        super().prepare_fit(rows.usable())
        super().check_rows(rows)
        self.terms_ = learn_terms(rows.usable(), self.covariates, self.categorical)

    def findings(self) -> list[str]:
        lines = super().findings()
        if (reference := self.reference_position()) is not None:
            lines.append(f"reference batch: {self.batches_[reference]}")
        return lines + [f"keeps the effect of {term['variable']} ({_kind(term)})" for term in self.terms_]

    def reference_position(self) -> int | None:
        """Where the reference stands in `batches_`, if there is one."""
        return None if self.reference is None else self.batch_position(self.reference)

    def leave_unlearnable(self, seen: np.ndarray, flat: np.ndarray) -> None:
        """Leave features alone by where a batch has values (`seen`), and where all the same (`flat`)."""
        self.leave_alone(flat.sum(axis=0) > 0, "constant within a batch")
        self.leave_alone(seen.sum(axis=0) < 2, "values in one batch only")
        if (reference := self.reference_position()) is not None:
            self.leave_alone(~seen[reference], "no values in the reference batch")

    def covariate_matrix(self, rows: Rows) -> np.ndarray:
        """The covariates' design matrix. It is an error if the batch and the others determine one."""
        batches = len(self.batches_)
        indicators, matrix = np.eye(batches)[rows.batch], np.empty((len(rows), 0))
        for term in self.terms_:
            matrix = np.hstack([matrix, term_matrix(rows, term)])
            rank = np.linalg.matrix_rank(np.column_stack([np.ones(len(rows)), matrix])) - 1
            if batches + rank >= len(rows) - 1:
                raise InputError(
                    f"{len(rows)} rows are too few for {batches} batches and the covariate "
                    f"{term['variable']!r} ({_kind(term)})."
                )
            if np.linalg.matrix_rank(np.hstack([indicators, matrix])) < batches + rank:
                raise InputError(
                    f"The covariate {term['variable']!r} is confounded with the batch "
                    f"{listed(map(repr, columns_of(self.batch)))}: these rows cannot tell the effect of "
                    "one from that of the other."
                )
        return matrix


def _kind(term: Term) -> str:
    if "levels" not in term:
        return "a number"
    return f"{len(term['levels'])} labels" if len(term["levels"]) > 1 else f"{term['levels'][0]} only"
