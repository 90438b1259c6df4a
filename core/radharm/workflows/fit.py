"""`radharm fit`: fitting a config's correctors on a table."""

import logging
from dataclasses import replace
from typing import cast

from radharm.config import Config, ConfigSource, load_config
from radharm.data.feature_names import grows_with_size, volume_columns
from radharm.io.tables import Tables, load_table, naming
from radharm.io.tables.ids import warning_once
from radharm.model import Model
from radharm.model.images import refuse_image_correctors
from radharm.model.rules import rules_of
from radharm.summaries.fitting import fit_summaries
from radharm.summaries.pool import Summaries, summaries_in

log = logging.getLogger(__name__)


@warning_once()
def fit(table: Tables | Summaries, config: ConfigSource) -> Model:
    """Fit a config's correctors on a table.

    Args:
        table: The training rows, as a file or a DataFrame, or several in a list or in a dict by name.
            Or summaries from `summarize`, or their files.
        config: A YAML file or a dict with `correctors`. If its `evaluate` section names an outcome, a batch
            that is confounded with it is logged as a warning. So is the removal of a difference in size.

    Returns:
        The fitted model.

    Raises:
        InputError: The config is wrong, or the table does not allow the fit.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> model = radharm.fit(example_table(), {"correctors": [{"use": "combat", "batch": "acq_kernel"}]})
        >>> model.columns_needed()
        ['acq_kernel']
    """
    config = load_config(config)
    refuse_image_correctors(config)
    if summaries := summaries_in(table):
        return _warn_of_outcome(fit_summaries(summaries, config), config)
    table = cast(Tables, table)
    loaded = load_table(table, config)
    with naming(table):
        model = replace(Model.fit(loaded, config), rules=rules_of(loaded, config))
    _warn_of_outcome(model, config)
    has_size = volume_columns(model.features, loaded.columns) or any(map(grows_with_size, model.features))
    if config.evaluate.target or config.evaluate.survival or has_size:
        from radharm.workflows.fit_checks import warn_after_fit  # Its statistics take a while to import.

        warn_after_fit(model, loaded, config)
    return model


def _warn_of_outcome(model: Model, config: Config) -> Model:
    if config.evaluate.target in model.columns_needed():
        log.warning(
            "The correction reads the outcome %r from each row, which writes it into the features. "
            "Do not predict it from them.",
            config.evaluate.target,
        )
    return model
