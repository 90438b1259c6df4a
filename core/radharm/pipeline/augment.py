"""The config's table augmenters."""

import pandas as pd

from radharm.columns import AUGMENTATION, SOURCE_ROW, feature_columns
from radharm.config import Config, ConfigSource, load_config
from radharm.errors import InputError, PluginError
from radharm.plugin.augmenter import TableAugmenter
from radharm.plugin.registry import lookup, package_of
from radharm.plugin.step import Step, build
from radharm.tables import TableSource, load_table, naming


def table_augmenters(config: Config) -> list[Step]:
    return [step for step in config.augmenters if issubclass(lookup("augmenter", step.use), TableAugmenter)]


def augment_table(table: pd.DataFrame, config: Config) -> pd.DataFrame:
    """The table, then each augmenter's new rows. A row and its copies share their `source_row`."""
    if not (steps := table_augmenters(config)):
        return table
    features = feature_columns(table.columns, config.features, config.exclude)
    table = table.reset_index(drop=True)
    marks = {AUGMENTATION: None, SOURCE_ROW: [f"row-{row + 1}" for row in table.index]}
    absent = {name: cells for name, cells in marks.items() if name not in table.columns}
    parts = [table := pd.concat([table, pd.DataFrame(absent, index=table.index)], axis=1)]
    for step in steps:
        augmenter = build("augmenter", step)
        rows = augmenter.augment(table, features)
        if not (
            isinstance(rows, pd.DataFrame)
            and set(rows.columns) == set(table.columns)
            and rows.index.isin(table.index).all()
            and (rows[AUGMENTATION].fillna("") != "").all()
        ):
            raise PluginError(
                f"The augmenter {step.use!r} of the package {package_of(type(augmenter))} must return "
                "rows with the table's columns, under their source rows' index labels, "
                f"with `{AUGMENTATION}` set."
            )
        parts.append(rows)
    return pd.concat(parts, ignore_index=True)


def augment(table: TableSource, config: ConfigSource) -> pd.DataFrame:
    """A table file or DataFrame with the rows of the config's table augmenters added."""
    config = load_config(config)
    if not table_augmenters(config):
        raise InputError(
            "The config has no augmenter that works on tables, such as dafit. "
            "Those that work on images, such as poisson, run in `extract` and `run`."
        )
    loaded = load_table(table, config)
    with naming(table):
        return augment_table(loaded, config)
