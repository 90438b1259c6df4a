"""The config's table augmenters."""

import pandas as pd

from radharm.config import Config, ConfigSource, load_config
from radharm.data.columns import AUGMENTATION, SOURCE_ROW, feature_columns
from radharm.errors import InputError, PluginError
from radharm.io.tables import TableSource, load_table, naming
from radharm.plugin.augmenter import TableAugmenter
from radharm.plugin.registry import package_of
from radharm.plugin.step import Step, build


def table_augmenters(config: Config) -> list[Step]:
    """Give the config's augmenters that work on tables, not on images."""
    return [step for step in config.augmenters if issubclass(step.plugin, TableAugmenter)]


def refuse_table_augmenters(config: Config) -> None:
    """Raise `InputError` for augmenters that would have to work on features after image correctors."""
    for step in table_augmenters(config):
        raise InputError(
            f"The augmenter {step.use} copies rows of raw features, and image correctors need a scan for "
            "each row. Take one of the two out, or use an image augmenter."
        )


def augment_table(table: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Give the table, then each augmenter's new rows. A row and its copies share their `source_row`."""
    steps = table_augmenters(config)
    if not steps:
        return table
    features = feature_columns(table.columns, config.features, config.exclude)
    table = _with_augmentation_columns(table)
    parts = [table]
    for step in steps:
        augmenter = build("augmenter", step)
        rows = augmenter.augment(table, features)
        if not _are_marked_copies(rows, table):
            raise PluginError(
                f"The augmenter {step.use!r} of the package {package_of(type(augmenter))} must return "
                "rows with the table's columns, under their source rows' index labels, "
                f"with `{AUGMENTATION}` set."
            )
        parts.append(rows)
    return pd.concat(parts, ignore_index=True)


def _with_augmentation_columns(table: pd.DataFrame) -> pd.DataFrame:
    table = table.reset_index(drop=True)
    added: dict[str, list[str] | None] = {}
    if AUGMENTATION not in table.columns:
        added[AUGMENTATION] = None
    if SOURCE_ROW not in table.columns:
        added[SOURCE_ROW] = [f"row-{row + 1}" for row in table.index]
    return pd.concat([table, pd.DataFrame(added, index=table.index)], axis=1)


def _are_marked_copies(rows: object, table: pd.DataFrame) -> bool:
    if not isinstance(rows, pd.DataFrame) or set(rows.columns) != set(table.columns):
        return False
    return bool(rows.index.isin(table.index).all() and (rows[AUGMENTATION].fillna("") != "").all())


def augment(table: TableSource, config: ConfigSource) -> pd.DataFrame:
    """Add simulated rows to a table, with the config's table augmenters.

    Args:
        table: Raw features, as a path or a DataFrame.
        config: A YAML file or a mapping with `augmenters`.

    Returns:
        The table's rows, then the new ones. `augmentation` says how a new row was made, and it shares
        `source_row` with the row that it was made from.

    Raises:
        InputError: The config has no table augmenter, or the table does not suit it.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> table = example_table()
        >>> radharm.write_table(table, "repeats.csv")
        >>> dafit = {"use": "dafit", "side_study": "repeats.csv", "condition": "acq_exposure_mas"}
        >>> len(radharm.augment(table, {"augmenters": [dafit]})) > len(table)
        True
    """
    config = load_config(config)
    if not table_augmenters(config):
        raise InputError(
            "The config has no augmenter that works on tables, such as dafit. "
            "Those that work on images, such as poisson, run in `extract` and `run`."
        )
    loaded = load_table(table, config)
    with naming(table):
        return augment_table(loaded, config)
