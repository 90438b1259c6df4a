"""Batch removal by singular value decomposition."""

from typing import Annotated

import numpy as np
from pydantic import Field

from radharm import BatchCorrector, Rows
from radharm.toolkit import column_of, combined_labels, label_keys, regress
from radharm_plugins.correctors.components import fit_components, mark_doubtful, only, rebuild, score


class Svd(BatchCorrector):
    """Remove the principal components that are associated with a batch variable.

    Biology that lies along such a component goes with it, so the summary gives the variance removed.

    Options:
        alpha: A component is removed where its one-way ANOVA on any batch variable gives a smaller p-value.
    """

    name = "svd"

    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.001

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        components = fit_components(values, ~self.untouched)
        scores = score(values, components)
        p_values = np.ones((len(self.batch), scores.shape[1]))
        for position, variable in enumerate(self.batch):
            codes = np.unique(
                label_keys(combined_labels(rows, [variable], self.makers_)), return_inverse=True
            )[1]
            p_values[position] = regress(scores, np.eye(codes.max() + 1)[codes, 1:]).p_value
        removed = np.flatnonzero(p_values.min(axis=0) < self.alpha)
        self.components_ = only(components, removed)
        self.removed_ = [
            {
                "number": int(at) + 1,
                "variable": column_of(self.batch[int(p_values[:, at].argmin())]),
                "p": p_values[:, at].min(),
            }
            for at in removed
        ]
        if not self.removed_:
            self.leave_alone(
                ~self.untouched, f"no component is associated with the batch at p < {self.alpha}"
            )

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        mark_doubtful(values, rows, self.components_, self.features_)
        values -= rebuild(score(values, self.components_), self.components_)
        return values

    def findings(self) -> list[str]:
        shares = self.components_["share"]
        lines = [
            f"PC{removed['number']} ({share:.1%}) goes with {removed['variable']}, p = {removed['p']:.1g}"
            for removed, share in zip(self.removed_, shares, strict=True)
        ]
        return [
            *super().findings(),
            f"components removed: {len(shares)}, with {shares.sum():.1%} of the variance",
            *lines[:5],
        ]
