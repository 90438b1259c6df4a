"""Applying a fitted chain to a loaded table."""

from functools import partial

import numpy as np
import pandas as pd

from radharm.data.columns import HARMONIZED_BY, LEFT_RAW, STATUS, feature_columns
from radharm.data.status import NOT_CORRECTED
from radharm.errors import InputError, listed
from radharm.model.adoption import mark_by_adoption, without_futile_hints
from radharm.model.fitted import FittedChain
from radharm.model.images import (
    ImageChain,
    matched_acquisition,
    matched_columns,
    refuse_changed_joins,
    require_matched,
)
from radharm.model.scope import provenance
from radharm.model.scope.provenance import exposures_as_fitted
from radharm.plugin.fitting.rows import INPUT_STATUS, refused_rows


def harmonize(chain: FittedChain, table: pd.DataFrame) -> pd.DataFrame:
    """Run a loaded table through the chain, and mark the result with the chain's ID."""
    require_same_input(chain, table)
    if chain.images:
        table = refuse_changed_joins(table, chain.features)
    transform = partial(_transform_whole, images=chain.images)
    result = chain.parts.transform(table, transform) if chain.parts else transform(chain, table)
    if chain.images:
        result = result.drop(columns=matched_columns(result))

    marks = {HARMONIZED_BY: "+".join(filter(None, [chain.builds_on, chain.id]))}
    if chain.images:
        marks[HARMONIZED_BY] = chain.id
    left_raw = _unknown_features(chain, table) if chain.steps else ""
    if left_raw:
        marks[LEFT_RAW] = left_raw
    return _with_last_columns(result, marks)


def _transform_whole(chain: FittedChain, table: pd.DataFrame, images: ImageChain) -> pd.DataFrame:
    """Run a table through a model without parts, or through one part. `images` are the whole model's."""
    other_settings = provenance.rows_with_other_settings(table, chain.extraction)
    exposures = exposures_as_fitted(table, chain.columns_needed(), chain.exposure_sources)
    # The steps see these values, and the result shows those of the scan again.
    stand_ins = {**exposures, **matched_acquisition(table)}
    result = table
    if stand_ins:
        result = table.assign(**stand_ins)
    steps_input = result
    for step in chain.steps:
        result = step.transform(result)
    result = without_futile_hints(result, steps_input, chain.steps)
    result = mark_by_adoption(
        result, steps_input, chain.steps, chain.protocols, chain.adoptions, images, table
    )
    if stand_ins:
        result = result.assign(**{name: table[name] for name in stand_ins})
    if other_settings.any():
        reason = f"{NOT_CORRECTED}extracted with other settings than the model's"
        result = result.assign(**{STATUS: result[STATUS].mask(other_settings, reason)})

    # A step empties only its own features of a row that it refuses.
    refused = refused_rows(result)
    if refused.any() and (other_settings.any() or len(chain.steps) > 1 or (chain.images and chain.steps)):
        result = result.copy()
        result.loc[refused, result.columns.intersection(chain.features)] = np.nan
    return result


def require_same_input(chain: FittedChain, table: pd.DataFrame) -> None:
    """Raise `InputError` unless the rows went through the same models as the training rows did."""
    if chain.images:
        require_matched(provenance.harmonized_by(table), chain.images)
    else:
        provenance.require_harmonized_by(table, chain.builds_on)


def _unknown_features(chain: FittedChain, table: pd.DataFrame) -> str:
    """List the columns that the fit would have taken as features, had the training table held them."""
    others = sorted(set(table.columns.tolist()) - chain.columns_read - {INPUT_STATUS}, key=str)
    try:
        return listed(feature_columns(others, chain.reading["features"], chain.reading["exclude"]), 20)
    except InputError:
        return ""


def _with_last_columns(table: pd.DataFrame, texts: dict[str, str]) -> pd.DataFrame:
    """The table with a column for each text at its end, in place of any column of the same name."""
    replaced = [name for name in texts if name in table.columns]
    if replaced:
        table = table.drop(columns=replaced)
    cells = np.full((len(table), len(texts)), list(texts.values()), dtype=object)
    names = pd.Index(list(texts), name=table.columns.name)
    return pd.concat([table, pd.DataFrame(cells, index=table.index, columns=names)], axis=1)
