"""The counts, means and sums of products that least squares needs, for each batch.

Everything is centred before it is summed, since the scales of features span many orders of magnitude.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from radharm.plugin.fitting.design import Term
from radharm.plugin.fitting.regression import column_blocks, missing_patterns

# A direction with a smaller share of a column's sum of squares is rounding error.
_NO_VARIANCE = 1e-13


@dataclass(frozen=True)
class DesignSums:
    """The design matrix of the rows that have some `features`. The arrays' first axis is the batch."""

    features: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    #: X'X about each batch's means.
    products: np.ndarray

    def root(self) -> np.ndarray:
        """A small matrix with the same X'X as a constant and the design have over all batches."""
        whole = _pooled_design(self, np.ones((1, len(self.counts))))[0]
        lengths, variances, axes = _principal_axes(whole.products[0])
        spread = np.sqrt(variances)[:, None] * axes.T * lengths
        return np.vstack([np.sqrt(whole.counts) * np.r_[1, whole.means[0]], np.pad(spread, [(0, 0), (1, 0)])])

    def rank(self) -> int:
        """How many independent columns vary within the batches."""
        return len(_principal_axes(self.products.sum(axis=0))[1])

    def transformed(self, matrix: np.ndarray, offset: np.ndarray | float = 0) -> Self:
        """The sums of the design `X @ matrix + offset`."""
        return replace(self, means=self.means @ matrix + offset, products=matrix.T @ self.products @ matrix)


class LinearMap(NamedTuple):
    """A correction as `value * scale + shift + design @ slopes`. Each part's first axis may be the batch.

    Args:
        scale: A factor for each feature.
        shift: What is added to each feature.
        slopes: Columns of the design by features.

    Example:
        >>> from radharm.toolkit import LinearMap
        >>> LinearMap(shift=-1.5).scale
        1
    """

    scale: np.ndarray | float = 1
    shift: np.ndarray | float = 0
    slopes: np.ndarray | float = 0


@dataclass(frozen=True)
class Sums:
    """Features summed batch by batch, each over the rows that have it. Make them with `Sums.of`.

    Args:
        counts: Batches by features: the number of values.
        means: Their means; zero without values.
        squares: Their sums of squares about those means.
        products: Batches by design columns by features: X'Y about the means.
        patterns: The design's sums, for each set of features that the same rows have.
        design: The design's sums over all rows.
        terms: From summaries, the terms that make the design, as for `design_matrix`.
        ranges: From summaries, batches by design columns by 2: bounds of the predictors' columns.

    Example:
        >>> import numpy as np
        >>> from radharm.toolkit import Sums
        >>> sums = Sums.of(np.array([[1.0], [3.0], [8.0], [8.0]]), batch=np.array([0, 0, 1, 1]))
        >>> sums.means.tolist(), sums.squares.tolist(), sums.pooled().means.tolist()
        ([[2.0], [8.0]], [[2.0], [0.0]], [[5.0]])
    """

    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray
    products: np.ndarray
    patterns: list[DesignSums]
    design: DesignSums
    terms: Sequence[Term] = ()
    ranges: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 2)))

    @classmethod
    def of(
        cls, values: np.ndarray, batch: np.ndarray | None = None, design: np.ndarray | None = None
    ) -> Self:
        """Sum rows by features, with NaN where missing. By default they are one batch, without a design."""
        batch = np.zeros(len(values), dtype=int) if batch is None else batch
        design = np.empty((len(values), 0)) if design is None else design
        shape = (batch.max(initial=0) + 1, values.shape[1])
        counts, means, squares = np.zeros((3, *shape))
        products = np.zeros((shape[0], design.shape[1], shape[1]))
        order = np.argsort(batch, kind="stable")
        batch, design = batch[order], design[order]
        everyone, x = _sum_design(design.copy(), batch, shape[0], np.empty(0, dtype=int))
        batches = np.flatnonzero(everyone.counts)
        sizes = everyone.counts[batches]
        edges = [0, *sizes.cumsum().tolist()]
        for block in column_blocks(values) if len(values) else ():
            y = values.T[block].take(order, axis=1)
            counts[batches, block], means[batches, block] = _centre(y, sizes)
            if x.size:
                # A centred feature adds up to zero, so it does not matter which rows `x` is centred on.
                parts = [y[:, start:stop] @ x[start:stop] for start, stop in pairwise(edges)]
                products[batches, :, block] = np.transpose(parts, (0, 2, 1))
            squares[batches, block] = np.add.reduceat(np.square(y, out=y), edges[:-1], axis=1).T
        patterns = []
        for present, features in missing_patterns(values):
            own = present[order]
            patterns.append(_sum_design(design[own], batch[own], shape[0], features)[0])
        return cls(counts, means, squares, products, patterns, everyone)

    @property
    def constant(self) -> np.ndarray:
        """Batches by features: whether there are values, and all are the same."""
        return (self.counts > 0) & (self.squares == 0)

    @property
    def sds(self) -> np.ndarray:
        """Batches by features: the sample SD, which is zero with fewer than two values."""
        return np.sqrt(self.squares / np.maximum(self.counts - 1, 1))

    def ranks(self) -> np.ndarray:
        """For each feature, how many independent design columns vary within the batches of its rows."""
        ranks = np.zeros(self.means.shape[1], dtype=int)
        for pattern in self.patterns:
            ranks[pattern.features] = pattern.rank()
        return ranks

    def pooled(self, groups: np.ndarray | None = None) -> Self:
        """Join the batches with the same number in `groups`, by default all. Those with -1 are left out."""
        groups = np.zeros(len(self.counts), dtype=int) if groups is None else groups
        members = (groups == np.arange(groups.max() + 1)[:, None]).astype(float)
        counts = members @ self.counts
        means, gaps = _pooled_means(self.means, self.counts, members)
        products, patterns = self.products.copy(), []
        for pattern in self.patterns:
            joined, design_gaps = _pooled_design(pattern, members)
            patterns.append(joined)
            weighted = pattern.counts[:, None] * design_gaps
            products[..., pattern.features] += weighted[:, :, None] * gaps[:, None, pattern.features]
        squares = members @ (self.squares + self.counts * gaps**2)
        everyone = _pooled_design(self.design, members)[0]
        ranges = np.empty((len(members), *self.ranges.shape[1:]))
        for group, own in enumerate(members > 0 if self.ranges.size else ()):
            ranges[group] = np.c_[self.ranges[own, :, 0].min(axis=0), self.ranges[own, :, 1].max(axis=0)]
        products = np.tensordot(members, products, 1)
        return type(self)(counts, means, squares, products, patterns, everyone, self.terms, ranges)

    def regression(self) -> tuple[np.ndarray, Self]:
        """Fit an intercept for each batch and common slopes. Give the slopes, and the sums without them."""
        slopes = np.zeros(self.products.shape[1:])
        products = self.products.sum(axis=0)
        for pattern in self.patterns if slopes.size else ():
            lengths, variances, axes = _principal_axes(pattern.products.sum(axis=0))
            axes = axes / np.where(lengths > 0, lengths, np.inf)[:, None]
            slopes[:, pattern.features] = (axes / variances) @ (axes.T @ products[:, pattern.features])
        return slopes, self.mapped(LinearMap(slopes=-slopes))

    def mapped(self, correction: LinearMap) -> Self:
        """The sums that the same rows would give after a correction."""
        scale = np.broadcast_to(correction.scale, self.means.shape)
        slopes = np.broadcast_to(correction.slopes, self.products.shape)
        means, squares = self.means * scale + correction.shift, self.squares * scale**2
        products = self.products * scale[:, None]
        for pattern in self.patterns if slopes.any() else ():
            chosen = pattern.features
            own = slopes[..., chosen]
            added, before = pattern.products @ own, squares[:, chosen]
            means[:, chosen] += (pattern.means[:, :, None] * own).sum(axis=1)
            after = before + (own * (2 * products[..., chosen] + added)).sum(axis=1)
            squares[:, chosen] = np.where(after <= _NO_VARIANCE * before, 0, after)
            products[..., chosen] += added
        empty = self.counts == 0
        means[empty] = squares[empty] = products.transpose(0, 2, 1)[empty] = 0
        return replace(self, means=means, squares=squares, products=products)

    def with_design(self, matrix: np.ndarray, offset: np.ndarray | float = 0) -> Self:
        """The sums with the design `X @ matrix + offset`. The `ranges` need weights that are not negative."""
        ranges = self.ranges
        if ranges.size:
            ranges = (ranges.transpose(0, 2, 1) @ matrix + offset).transpose(0, 2, 1)
        return replace(
            self,
            products=matrix.T @ self.products,
            patterns=[pattern.transformed(matrix, offset) for pattern in self.patterns],
            design=self.design.transformed(matrix, offset),
            ranges=ranges,
        )

    def with_features(self, positions: np.ndarray) -> Self:
        """The sums of some of the features."""
        new = np.full(self.means.shape[1], -1)
        new[positions] = np.arange(len(positions))
        patterns = []
        for pattern in self.patterns:
            kept = new[pattern.features]
            if (kept >= 0).any():
                patterns.append(replace(pattern, features=kept[kept >= 0]))
        return replace(
            self,
            counts=self.counts[:, positions],
            means=self.means[:, positions],
            squares=self.squares[:, positions],
            products=self.products[..., positions],
            patterns=patterns,
        )


def sum_design(design: np.ndarray, batch: np.ndarray | None = None) -> DesignSums:
    """Sum a design matrix alone."""
    return Sums.of(design[:, :0], batch, design).design


def _centre(lines: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Subtract from each line the means of its runs, and give runs by lines of counts and of means.

    Missing values and constant runs become exactly zero.
    """
    starts, missing = sizes.cumsum() - sizes, np.isnan(lines)
    lowest, highest = np.fmin.reduceat(lines, starts, axis=1), np.fmax.reduceat(lines, starts, axis=1)
    counts, has_gaps = sizes[None], missing.any()
    if has_gaps:
        counts, lines[missing] = sizes - np.add.reduceat(missing, starts, axis=1), 0
    means = np.where(
        lowest == highest, lowest, np.add.reduceat(lines, starts, axis=1) / np.maximum(counts, 1)
    )
    lines -= np.repeat(means, sizes, axis=1)
    if has_gaps:
        lines[missing] = 0
    return counts.T, means.T


def _sum_design(
    design: np.ndarray, batch: np.ndarray, batches: int, features: np.ndarray
) -> tuple[DesignSums, np.ndarray]:
    """The sums of rows that are sorted by batch, and the rows without their batches' means."""
    counts, width = np.bincount(batch, minlength=batches), design.shape[1]
    means, products = np.zeros((batches, width)), np.zeros((batches, width, width))
    if design.size:
        sizes = counts[counts > 0]
        means[counts > 0] = _centre(design.T, sizes)[1]
        for column in range(width):
            products[counts > 0, column] = np.add.reduceat(
                design * design[:, [column]], sizes.cumsum() - sizes
            )
    return DesignSums(features, counts, means, products), design


def _pooled_means(means: np.ndarray, counts: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each group's means, and each batch's distance from them, which is zero if only rounding causes it."""
    totals = np.maximum(members.T @ (members @ counts), 1)
    pooled = members @ (counts / totals * means)
    gaps = means - members.T @ pooled
    return pooled, np.where(np.abs(gaps) <= 1e-14 * np.abs(means), 0, gaps)


def _pooled_design(sums: DesignSums, members: np.ndarray) -> tuple[DesignSums, np.ndarray]:
    means, gaps = _pooled_means(sums.means, sums.counts[:, None], members)
    between = sums.counts[:, None, None] * gaps[:, :, None] * gaps[:, None, :]
    products = np.tensordot(members, sums.products + between, 1)
    return DesignSums(sums.features, (members @ sums.counts).astype(int), means, products), gaps


def _principal_axes(products: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns' lengths, and the eigenvalues and axes of the directions in which unit columns vary."""
    lengths = np.sqrt(np.maximum(products.diagonal(), 0))
    divisors = np.where(lengths > 0, lengths, np.inf)
    variances, axes = np.linalg.eigh(products / np.outer(divisors, divisors))
    varies = variances > _NO_VARIANCE
    return lengths, variances[varies], axes[:, varies]
