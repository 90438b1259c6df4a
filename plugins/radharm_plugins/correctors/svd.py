"""Batch removal by singular value decomposition, and the frozen principal components that it works on."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from radharm import BatchCorrector, Rows
from radharm.toolkit import column_of, combined_labels, label_keys, regress, rename_keys
from radharm_plugins.citations import SVD
from radharm_plugins.correctors.zscore import mean_and_sd

_MOSTLY_PRESENT = 0.8
# A value this many SDs from the mean shifts the other features of its row noticeably.
_WILD = 50
# A multiple of the numbers of rows that BLAS kernels take at once.
_TILE_ROWS = 48


@dataclass
class Components:
    """Principal components, largest first. A missing value counts as its feature's mean."""

    mean: np.ndarray
    sd: np.ndarray
    #: Components by features.
    loadings: np.ndarray
    explained_variance_ratio: np.ndarray

    def select(self, chosen: np.ndarray) -> "Components":
        """The chosen components."""
        return Components(self.mean, self.sd, self.loadings[chosen], self.explained_variance_ratio[chosen])

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Rows by components."""
        standardized = np.nan_to_num((values - self.mean) / self.sd, copy=False)
        return _product_by_rows(standardized, self.loadings.T)

    def contribution(self, scores: np.ndarray) -> np.ndarray:
        """What these scores add to each feature."""
        return _product_by_rows(scores, self.loadings) * self.sd

    def mark_doubtful(self, values: np.ndarray, rows: Rows, names: list[str]) -> None:
        """Mark the rows whose scores are too small for lack of features, or are swamped by a wild value."""
        weights = (self.loadings**2).sum(axis=0)
        rows.mark(~np.isnan(values) @ weights < _MOSTLY_PRESENT * weights.sum(), "many features are missing")
        wild = (np.abs(values - self.mean) > _WILD * self.sd) & (weights > 0)
        has_wild = wild.any(axis=1)
        first_wild = wild[has_wild].argmax(axis=1)
        rows.mark(has_wild, [f"a wild {names[feature]} shifts the other features" for feature in first_wild])


def _product_by_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` in tiles of one size, since BLAS rounds a row differently if the number of rows differs.

    Otherwise adopting a batch would change the last bits of other batches' rows in the same table.
    """
    tiles = -(-len(left) // _TILE_ROWS)
    padded = np.zeros((tiles * _TILE_ROWS, left.shape[1]))
    padded[: len(left)] = left
    product = padded.reshape(tiles, _TILE_ROWS, left.shape[1]) @ right
    return product.reshape(len(padded), right.shape[1])[: len(left)]


def fit_components(values: np.ndarray, used: np.ndarray) -> Components:
    """The components of the features that the mask `used` selects."""
    mean, sd = mean_and_sd(values)
    standardized = np.nan_to_num((values - mean) / sd, copy=False)[:, used]
    if len(standardized) > standardized.shape[1]:
        standardized = np.linalg.qr(standardized, mode="r")
    _, singular, directions = np.linalg.svd(standardized, full_matrices=False)
    nonzero = singular > 1e-8 * singular[:1]
    loadings = np.zeros((nonzero.sum(), values.shape[1]))
    loadings[:, used] = directions[nonzero]
    return Components(mean, sd, loadings, singular[nonzero] ** 2 / (singular**2).sum())


def upgrade_components(stored: dict[str, Any]) -> None:
    """Give components that were stored at state version 1 today's names."""
    rename_keys(stored, deviation="sd", axes="loadings", share="explained_variance_ratio")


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
        alpha: A component is removed where its one-way ANOVA on any batch variable gives a smaller p-value.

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
