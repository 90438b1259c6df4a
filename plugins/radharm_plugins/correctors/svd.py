"""Batch removal by singular value decomposition."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from radharm import BatchCorrector, Rows
from radharm.toolkit import column_of, combined_labels, label_keys, regress
from radharm_plugins.citations import SVD
from radharm_plugins.correctors.components import Components, fit_components, upgrade_components


@dataclass
class RemovedComponent:
    """A component's number, from 1, and the batch variable that it is most clearly associated with."""

    number: int
    variable: str
    p: float


class Svd(BatchCorrector):
    """Remove the principal components that are associated with a batch variable.

    Biology that lies along such a component goes with it, so the summary gives the variance removed.

    Args:
        batch: The columns whose combination is a batch. `{column: NAME, edges: [...]}` bins a number.
        alpha: A component is removed where its one-way ANOVA on any batch variable gives a smaller p-value.
        min_batch_size: A batch with fewer subjects is left out of the fit, and is not corrected.
        features: Patterns of the columns to correct. By default, those named like features.
        exclude: Patterns of columns to leave as they are.
        fit_on: Learn only from the rows with these labels, such as `{group: control}`.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.svd import Svd
        >>> svd = Svd(batch="acq_kernel").fit(example_table())
        >>> svd.removed_[0].variable
        'acq_kernel'
    """

    name = "svd"
    citations = SVD

    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.001

    state_version = 2
    components_: Components = field(init=False)
    removed_: list[RemovedComponent] = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        upgrade_components(state["components_"])
        return state

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        components = fit_components(values, ~self.untouched)
        scores = components.scores(values)
        p_values = np.ones((len(self.batch), scores.shape[1]))
        for position, variable in enumerate(self.batch):
            labels = label_keys(combined_labels(rows, [variable], self.manufacturers_))
            codes = np.unique(labels, return_inverse=True)[1]
            p_values[position] = regress(scores, np.eye(codes.max() + 1)[codes, 1:]).p_value

        removed = np.flatnonzero(p_values.min(axis=0) < self.alpha)
        self.components_ = components.select(removed)
        self.removed_ = []
        for component in removed.tolist():
            clearest = int(p_values[:, component].argmin())
            p = float(p_values[clearest, component])
            self.removed_.append(RemovedComponent(component + 1, column_of(self.batch[clearest]), p))
        if not self.removed_:
            self.leave_alone(
                ~self.untouched, f"no component is associated with the batch at p < {self.alpha}"
            )

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        self.components_.mark_doubtful(values, rows, self.features_)
        values -= self.components_.contribution(self.components_.scores(values))
        return values

    def findings(self) -> list[str]:
        shares = self.components_.explained_variance_ratio
        lines = super().findings()
        lines.append(f"components removed: {len(shares)}, with {shares.sum():.1%} of the variance")
        for removed, share in zip(self.removed_[:5], shares[:5], strict=True):
            lines.append(
                f"PC{removed.number} ({share:.1%}) goes with {removed.variable}, p = {removed.p:.1g}"
            )
        return lines
