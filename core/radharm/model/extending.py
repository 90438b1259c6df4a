"""Making a new model from a fitted one and a table with new batches."""

import logging
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from radharm.config import ConfigSource, load_config
from radharm.model import provenance
from radharm.model.adoption import Adoption, adopt_in_order
from radharm.model.applying import require_same_input
from radharm.model.exposure_rule import exposures_as_fitted
from radharm.model.fingerprints import row_fingerprints
from radharm.model.fitted import FittedChain
from radharm.model.fitting import id_roles, protocols_seen
from radharm.model.images import (
    with_matched_acquisition,
)
from radharm.model.parts import Parts
from radharm.model.reading import load_for, note_files_known_by_name, reading_with_tables
from radharm.tables import Tables, naming
from radharm.tables.ids import separate_ids

log = logging.getLogger(__name__)


Chain = TypeVar("Chain", bound=FittedChain)


def with_new_batches(chain: Chain, table: Tables, config: ConfigSource) -> Chain:
    """Give a copy of the chain that also corrects the table's new batches."""
    loaded = load_for(chain, table, config)
    with naming(table):
        require_same_input(chain, loaded)
        note_files_known_by_name(chain, table, loaded)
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
        exposures = exposures_as_fitted(loaded, chain.columns_needed(), chain.exposure_sources)
        steps, gained, adopted = adopt_in_order(chain.steps, loaded.assign(**exposures))
    adoption = Adoption(chain.id, gained, protocols_seen(steps, loaded[adopted]))
    training_rows = chain.training_rows
    if training_rows is not None:
        training_rows = np.union1d(training_rows, row_fingerprints(loaded[adopted], chain.features))
    return replace(
        chain,
        steps=steps,
        reading=reading_with_tables(chain, loaded[adopted]),
        training_rows=training_rows,
        adoptions=[*chain.adoptions, adoption],
    )


def _adopt_in_parts(chain: Chain, parts: Parts, table: pd.DataFrame, shared_ids: bool) -> Chain:
    parts, gained = parts.adopt(table, shared_ids)
    return replace(
        chain,
        steps=parts.steps,
        parts=parts,
        reading=reading_with_tables(chain, table),
        training_rows=np.union1d(np.asarray(chain.training_rows), row_fingerprints(table, chain.features)),
        adoptions=[*chain.adoptions, Adoption(chain.id, gained, {})],
    )
