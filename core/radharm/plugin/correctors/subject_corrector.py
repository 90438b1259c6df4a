"""The base class for batch correctors that can learn from subjects who were scanned more than once."""

import numpy as np

from radharm.options.roles import SubjectOption
from radharm.plugin.correctors.covariate_corrector import CovariateCorrector
from radharm.plugin.fitting.rows import Rows
from radharm.plugin.fitting.subjects import number_subjects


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
