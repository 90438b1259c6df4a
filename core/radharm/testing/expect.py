"""Assertions whose messages say what differs."""

import numpy as np
import pandas as pd


def expect(condition: object, finding: str) -> None:
    if not condition:
        raise AssertionError(finding)


def expect_same(actual: pd.DataFrame, expected: pd.DataFrame) -> None:
    """Require equal cells, matched by row position and column name."""
    expect(len(actual) == len(expected), f"{len(actual)} rows instead of {len(expected)}.")
    unmatched = set(actual.columns) ^ set(expected.columns)
    expect(not unmatched, f"the columns differ in {sorted(unmatched)}.")
    for name in expected.columns:
        actual_cells, expected_cells = actual[name].to_numpy(), expected[name].to_numpy()
        same = _same_cells(actual_cells, expected_cells)
        if not same.all():
            row = same.argmin()
            raise AssertionError(f"{name} is {actual_cells[row]} instead of {expected_cells[row]}.")


def _same_cells(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Which cells are equal. Numbers may differ by a rounding error in the column's largest value."""
    if actual.dtype.kind == expected.dtype.kind == "f":
        rounding = 1e-9 * np.max(np.abs(expected), where=np.isfinite(expected), initial=0)
        return np.isclose(actual, expected, rtol=0, atol=rounding, equal_nan=True)
    both_missing = pd.isna(actual) & pd.isna(expected)
    return both_missing | (_as_text(actual) == _as_text(expected))


def _as_text(cells: np.ndarray) -> np.ndarray:
    return np.array([str(cell) for cell in cells], dtype=object)
