"""The functions `radharm.load_model` and `radharm.apply`."""

from os import PathLike
from pathlib import Path

import pandas as pd
from pydantic import ValidationError

from radharm.config import ConfigSource
from radharm.errors import InputError
from radharm.io.tables import Tables
from radharm.model import file
from radharm.model.chain import Model
from radharm.model.document import from_document


def load_model(path: str | PathLike[str]) -> Model:
    """Open a model file, of this or any earlier version of radharm.

    Args:
        path: The `.rhm` file.

    Returns:
        The model, with the ID that it had when it was saved.

    Raises:
        InputError: The file is damaged, or is of a later version.
        PluginError: One of its correctors is not installed.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> radharm.fit(example_table(), {"correctors": ["zscore"]}).save("zscore.rhm")
        >>> len(radharm.load_model("zscore.rhm").features)
        8
    """
    saved = file.read(Path(path))
    try:
        return from_document(Model, saved, Path(path), saved["format_version"])
    except (KeyError, TypeError, AttributeError, ValidationError) as error:
        raise InputError(
            f"{path}: the model file is damaged, or its plugins have changed: {error!r}"
        ) from error


def apply(model: Model | str | PathLike[str], table: Tables, config: ConfigSource = None) -> pd.DataFrame:
    """Harmonize a table with a model.

    Args:
        model: A fitted model, or its file.
        table: Raw features, as a file or a DataFrame, or several in a list or in a dict by name.
        config: Its `join` and `missing` say how to read the table. By default, those of the fit.

    Returns:
        The table with its features harmonized, and the columns `status` and `harmonized_by`.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> model = radharm.fit(example_table(), {"correctors": [{"use": "combat", "batch": "acq_kernel"}]})
        >>> radharm.apply(model, example_table().assign(acq_kernel="BONE"))["status"][0]
        "not corrected: acq_kernel 'BONE' was not seen in the fit; `radharm adopt` can add it"
    """
    if not isinstance(model, Model):
        model = load_model(model)
    return model.apply(table, config)
