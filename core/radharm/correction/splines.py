"""Natural cubic splines, for covariates whose effect is a curve.

A natural spline is a straight line beyond its outer knots, so it extrapolates gently.
"""

import numpy as np

_MOST_KNOTS = 5
_ROWS_PER_KNOT = 15


def choose_knots(numbers: np.ndarray) -> list[float]:
    """Three to five knots at evenly spaced quantiles. None if the numbers have too few distinct values."""
    count = int(np.clip(len(numbers) // _ROWS_PER_KNOT, 3, _MOST_KNOTS))
    shares = np.linspace(0.05, 0.95, count)
    knots = np.unique(np.quantile(numbers, shares, method="nearest"))
    if len(knots) < 3:
        knots = np.unique(np.quantile(np.unique(numbers), shares, method="nearest"))
    return knots.tolist() if len(knots) >= 3 else []


def spline_basis(column: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A column of numbers, followed by one curved column for each inner knot."""
    if not len(knots):
        return column
    beyond = np.maximum(column - knots, 0)
    cubes = beyond * beyond * beyond
    # Differences of these have no square or cubic term beyond the last knot.
    rises = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.hstack([column, (rises[:, :-1] - rises[:, -1:]) / (knots[-1] - knots[0])])
