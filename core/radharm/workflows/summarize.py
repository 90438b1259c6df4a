"""`radharm summarize`: the sums that a hospital can share in place of its rows."""

from collections.abc import Mapping
from pathlib import Path

from radharm.config import ConfigSource, load_config
from radharm.errors import InputError
from radharm.io.tables import Tables, load_table, naming
from radharm.io.tables.sources import name_sources
from radharm.summaries.summary import Summary
from radharm.summaries.summing import summary_of


def summarize(table: Tables, config: ConfigSource) -> Summary:
    """Sum a table, so that `fit`, `adopt` and `audit` can do without its rows.

    Args:
        table: One hospital's raw features, as a file or a DataFrame, or several as for `fit`.
        config: The config of the later fit. Its `min_subjects` is the smallest group that may be summed.

    Returns:
        The summary. `describe()` says what it holds, and `save(path)` writes it as JSON.

    Raises:
        InputError: A corrector cannot be fitted from summaries, or a group has too few subjects.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> config = {"correctors": {"use": "combat", "batch": "acq_kernel"}}
        >>> summaries = [radharm.summarize(rows, config) for _, rows in example_table().groupby("acq_kernel")]
        >>> radharm.fit(summaries, config).steps[0].batches_
        ['SHARP', 'SOFT']
    """
    config = load_config(config)
    loaded = load_table(table, config)
    with naming(table):
        summary = summary_of(loaded, config)
    for source in () if isinstance(table, Mapping) else name_sources(table):
        if source.name in summary.named_tables and not Path(str(source)).name.startswith(source.name):
            raise InputError(
                f"{source}: many tables have this name, so its batch would be {source.name!r}, and a summary "
                "must name no folder. Name the file after your hospital."
            )
    return summary
