"""The rules for correctors."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from radharm.data.columns import STATUS
from radharm.data.status import is_refused
from radharm.options.batch import label_columns_of
from radharm.options.roles import Role, role_values
from radharm.plugin.correctors.adopting_corrector import AdoptingCorrector
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.correctors.covariate_corrector import CovariateCorrector
from radharm.plugin.fitting.blurring import FEWEST_ROWS
from radharm.plugin.fitting.rows import Rows, refused_rows
from radharm.plugin.state import stored_state
from radharm.plugin.step import checked_options
from radharm.testing.declaration import expect, expect_same, fresh, saved_and_loaded


def _corrected(corrector: Corrector, table: pd.DataFrame) -> pd.DataFrame:
    return corrector.fit(table.copy()).transform(table.copy())


def _kept(corrector: Corrector) -> list[str]:
    return [name for name in corrector.features_ if name not in corrector.dropped_]


def _with_cell(table: pd.DataFrame, column: str, value: object) -> pd.DataFrame:
    """The table with another value in its first row."""
    return table.assign(**{column: [value, *table[column].iloc[1:]]})


def corrects_the_rows_it_was_fitted_on(corrector: Corrector, table: pd.DataFrame) -> None:
    """A fit on a clean table gives numbers for its rows."""
    result = _corrected(corrector, table)
    lost = result[_kept(corrector)].isna() & table[_kept(corrector)].notna()
    expect(not lost.any(axis=None), f"empty cells, with the status {sorted(set(result[STATUS]))}.")


def keeps_rows_and_other_columns(corrector: Corrector, table: pd.DataFrame) -> None:
    """The rows keep their order and index, and columns that are not features keep their values."""
    table = table.set_axis(np.arange(len(table))[::-1] // 2)
    result = _corrected(corrector, table)
    expect(result.index.equals(table.index), "the index has changed.")
    others = [name for name in table.columns if name not in (*corrector.features_, STATUS)]
    expect_same(result.filter(others), table[others])


def leaves_its_input_unchanged(corrector: Corrector, table: pd.DataFrame) -> None:
    """Neither `fit` nor `transform` writes to the table that it is given."""
    before = table.copy()
    corrector.fit(table).transform(table)
    expect_same(table, before)


def same_result_for_a_row_alone(corrector: Corrector, table: pd.DataFrame) -> None:
    """A row is corrected from itself and the fit, never from the rows that come with it."""
    together = _corrected(corrector, table)
    rows = np.linspace(0, len(table) - 1, 5, dtype=int)
    expect_same(pd.concat(corrector.transform(table.iloc[[row]]) for row in rows), together.iloc[rows])


def same_result_in_any_order(corrector: Corrector, table: pd.DataFrame) -> None:
    """The order of rows and columns changes no value."""
    expected = _corrected(corrector, table)
    order = np.random.default_rng(0).permutation(len(table))
    expect_same(corrector.transform(table.iloc[order, ::-1]), expected.iloc[order])


def fit_is_repeatable(corrector: Corrector, table: pd.DataFrame) -> None:
    """The same table gives the same fit, whatever was fitted before. Take randomness from a seed option."""
    expected = _corrected(first := fresh(corrector), table)
    corrector.fit(table.assign(**{name: 1.5 * table[name] for name in first.features_}))
    expect_same(_corrected(corrector, table), expected)


def transform_changes_no_state(corrector: Corrector, table: pd.DataFrame) -> None:
    """A fitted corrector is frozen: earlier calls have no effect on later ones."""
    expected = _corrected(corrector, table)
    corrector.transform(
        table.iloc[:3].assign(**{name: 2 * table[name].iloc[:3] for name in corrector.features_})
    )
    expect_same(corrector.transform(table), expected)


def survives_saving(corrector: Corrector, table: pd.DataFrame) -> None:
    """All that the fit learned is in attributes that end in `_` and hold plain values or arrays."""
    expected = _corrected(corrector, table)
    expect_same(saved_and_loaded(corrector).transform(table), expected)


def stores_no_patients_value(corrector: Corrector, table: pd.DataFrame) -> None:
    """A model is passed on, so its state holds no minimum, median or other value of under five rows."""
    covariates = set(corrector.role_columns(Role.COVARIATES)) - set(corrector.role_columns(Role.CATEGORICAL))
    table, rare = table.copy(), {}
    for name in table[[*corrector.fit(table).features_, *sorted(covariates)]].select_dtypes("number"):
        is_rare = table[name].map(table[name].value_counts()) < FEWEST_ROWS
        # With these many digits, no mean and no rounded number equals a value by chance.
        table[name] = table[name] + is_rare * 1e-4 * table[name].std() * np.sin(1e3 * table[name].rank())
        rare[name] = table.loc[is_rare, name]
    stored = np.concatenate([[], *_numbers_in(stored_state(corrector.fit(table)))])
    found = [name for name, values in rare.items() if np.isin(values, stored).any()]
    expect(not found, f"it holds a value of {found[:3]}. Use `blurred_quantiles` or `rounded_range`.")


def _numbers_in(state: object) -> Iterator[np.ndarray]:
    if isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _numbers_in(part)
    elif np.asarray(state).dtype.kind == "f":
        yield np.ravel(np.asarray(state))


def declares_the_columns_it_reads(corrector: Corrector, table: pd.DataFrame) -> None:
    """The features and `columns_needed()` are enough for `transform`."""
    expected = _corrected(corrector, table)[_kept(corrector)]
    bare = table[[*corrector.features_, *corrector.columns_needed()]]
    expect_same(corrector.transform(bare)[_kept(corrector)], expected)


def a_nan_stays_one_nan(corrector: Corrector, table: pd.DataFrame) -> None:
    """One missing value, in `fit` or in `transform`, empties no other cell."""
    name = _kept(corrector.fit(table))[0]
    holed = _with_cell(table, name, np.nan)
    for fitted in (corrector, fresh(corrector).fit(holed)):
        empty, expected = fitted.transform(holed)[_kept(fitted)].isna(), holed[_kept(fitted)].isna()
        expect(empty.equals(expected), f"{empty.sum().sum()} empty cells instead of {expected.sum().sum()}.")


def a_constant_feature_passes_through(corrector: Corrector, table: pd.DataFrame) -> None:
    """A constant feature keeps its value, and harms no other."""
    name = corrector.fit(table).features_[-1]
    table = table.assign(**{name: 7.0})
    corrects_the_rows_it_was_fitted_on(corrector, table)
    expect(name in corrector.dropped_ or (corrector.transform(table)[name] == 7).all(), "it has changed.")


def keeps_the_reference_batch(corrector: Corrector, table: pd.DataFrame) -> None:
    """If a `CovariateCorrector` has a `reference`, the rows of that batch keep their values."""
    if not isinstance(corrector, CovariateCorrector) or corrector.reference is None:
        return
    result = _corrected(corrector, table)
    rows = Rows(table)
    corrector.check_rows(rows)
    in_reference = rows.batch == corrector.reference_position()
    original = table.loc[in_reference, _kept(corrector)].astype(float)
    expect_same(result.loc[in_reference, _kept(corrector)], original)


def refuses_an_unseen_batch(corrector: Corrector, table: pd.DataFrame) -> None:
    """A row with a label that the fit did not see gets empty features and a status with the reason."""
    columns = corrector.fit(table).columns_needed()
    declared_labels = role_values(type(corrector), checked_options(corrector), [Role.BATCH, Role.CATEGORICAL])
    for column in columns:
        if not pd.api.types.is_numeric_dtype(table[column]):
            _expect_refusal(corrector, table, column, "never seen")
        elif column in declared_labels:
            _expect_refusal(corrector, table, column, table[column].max() + 1)


def refuses_a_missing_parameter(corrector: Corrector, table: pd.DataFrame) -> None:
    """A row with an empty cell in one of `columns_needed()` gets empty features and a status."""
    for column in corrector.fit(table).columns_needed():
        _expect_refusal(corrector, table, column, np.nan)


def adopts_a_new_batch(corrector: Corrector, table: pd.DataFrame) -> None:
    """If it can `adopt`, a saved copy corrects the new batch. The original and old batches do not change."""
    if not isinstance(corrector, AdoptingCorrector) or corrector.fit(table).adoption_obstacle():
        return
    new = _as_new_batch(corrector, table)
    if new is None:
        return
    before = corrector.transform(table)
    extended = corrector.adopt(new)
    expect(corrector.transform(table).equals(before), "`adopt` changed the corrector that it was called on.")
    expect(refused_rows(corrector.transform(new)).all(), "the original corrects the new batch too.")
    expect(extended.transform(table).equals(before), "the values or statuses of old batches have changed.")
    result = extended.transform(new)
    expect(not refused_rows(result).all(), f"the adopted rows have the status {result[STATUS].iloc[0]!r}.")
    corrected = ~refused_rows(result)
    empty = result.loc[corrected, _kept(extended)].isna()
    expect(empty.equals(new.loc[corrected, _kept(extended)].isna()), "adopted rows have lost values.")
    expect_same(saved_and_loaded(extended).transform(new), result)


def _as_new_batch(corrector: AdoptingCorrector, table: pd.DataFrame) -> pd.DataFrame | None:
    """The rows of one batch under another label. None if the batch is not made of labels."""
    values = role_values(type(corrector), checked_options(corrector), [Role.BATCH])
    columns = label_columns_of(values)
    if not values:
        columns = {name for name in corrector.columns_needed() if table[name].dtype.kind == "O"}
    if not columns:
        return None
    members = corrector.batches_of(table) == corrector.known_batches()[0]
    return table[members].assign(**{min(columns): "never seen"})


def _expect_refusal(corrector: Corrector, table: pd.DataFrame, column: str, value: object) -> None:
    result = corrector.transform(_with_cell(table, column, value))
    row = result.iloc[0]
    refused = row[_kept(corrector)].isna().all() and is_refused(row[STATUS])
    expect(refused, f"with {column} = {value!r}, the status is {row[STATUS]!r}.")
    compared = [*_kept(corrector), STATUS]
    expect_same(result[compared].iloc[1:], corrector.transform(table)[compared].iloc[1:])


RULES = [
    corrects_the_rows_it_was_fitted_on,
    keeps_rows_and_other_columns,
    leaves_its_input_unchanged,
    same_result_for_a_row_alone,
    same_result_in_any_order,
    fit_is_repeatable,
    transform_changes_no_state,
    survives_saving,
    stores_no_patients_value,
    declares_the_columns_it_reads,
    a_nan_stays_one_nan,
    a_constant_feature_passes_through,
    keeps_the_reference_batch,
    refuses_an_unseen_batch,
    refuses_a_missing_parameter,
    adopts_a_new_batch,
]
