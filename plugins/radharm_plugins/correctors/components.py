"""Principal components of standardized features, frozen so that new rows can be scored on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from radharm import Rows
from radharm.toolkit import rename_keys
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
