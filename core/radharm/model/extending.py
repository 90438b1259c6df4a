"""Making a new model from a fitted one and a table with new batches."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from radharm.config import ConfigSource, load_config
from radharm.io.tables import Tables, naming
from radharm.io.tables.ids import separate_ids, separate_sites
from radharm.model.adoption import Adoption, adopt_in_order
from radharm.model.applying import require_same_input
from radharm.model.chain import batch_variables, id_roles, protocols_seen
from radharm.model.fitted import Chain
from radharm.model.groups.layouts import Parts
from radharm.model.images import (
    with_matched_acquisition,
)
from radharm.model.reading import load_for, with_tables_of
from radharm.model.scope import provenance
from radharm.model.scope.provenance import exposures_as_fitted
from radharm.model.scope.training_rows import row_fingerprints

log = logging.getLogger(__name__)


def with_new_batches(chain: Chain, table: Tables, config: ConfigSource) -> Chain:
    """Give a copy of the chain that also corrects the table's new batches."""
    loaded = load_for(chain, table, config)
    with naming(table):
        require_same_input(chain, loaded)
        loaded = with_matched_acquisition(loaded)
        if chain.parts:
            return _adopt_in_parts(chain, chain.parts, loaded, load_config(config).shared_ids)
        other_settings = provenance.rows_with_other_settings(loaded, chain.extraction)
        if other_settings.any():
            log.warning("Leaving out %d rows with other extraction settings.", other_settings.sum())
            loaded = loaded[~other_settings]
        subjects, other_uses = id_roles(chain.steps)
        if subjects and not (chain.reading.get("shared_ids") or load_config(config).shared_ids):
            loaded = separate_ids(loaded, subjects, other_uses)
            loaded = separate_sites(
                loaded, subjects, other_uses, batch_variables(chain.steps), chain.features
            )
        exposures = exposures_as_fitted(loaded, chain.columns_needed(), chain.exposure_sources)
        steps, gained, adopted = adopt_in_order(chain.steps, loaded.assign(**exposures))
    adoption = Adoption(chain.id, gained, protocols_seen(steps, loaded[adopted]))
    extended = replace(chain, steps=steps, adoptions=[*chain.adoptions, adoption])
    return _with_training_rows(extended, loaded[adopted])


def _adopt_in_parts(chain: Chain, parts: Parts, table: pd.DataFrame, shared_ids: bool) -> Chain:
    parts, gained, adopted = parts.adopt(table, shared_ids)
    adoptions = [*chain.adoptions, Adoption(chain.id, gained, {})]
    extended = replace(chain, steps=parts.steps, parts=parts, adoptions=adoptions)
    return _with_training_rows(extended, table[adopted])


def _with_training_rows(chain: Chain, rows: pd.DataFrame) -> Chain:
    """Note the rows that new batches were learned from."""
    if chain.training_rows is not None:
        digests = np.union1d(chain.training_rows, row_fingerprints(rows, chain.features))
        chain = replace(chain, training_rows=digests)
    return with_tables_of(chain, rows)
