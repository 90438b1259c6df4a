"""What `audit` and `compare` check and read before they start."""

from os import PathLike
from pathlib import Path

import pandas as pd

from radharm.config import Config
from radharm.io.tables import Tables, load_table
from radharm.io.tables.sources import as_table_list
from radharm.model.images import refuse_image_correctors
from radharm.report.writing import protect_inputs


def table_to_evaluate(table: Tables, config: Config, output: str | PathLike[str] | None) -> pd.DataFrame:
    """Load the table, unless the report would overwrite an input or the config corrects images."""
    if output is not None:
        protect_inputs(Path(output), *as_table_list(table), *config.tables_named())
    refuse_image_correctors(config)
    return load_table(table, config)
