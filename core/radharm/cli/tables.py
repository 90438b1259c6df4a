"""The commands that turn a table into a model or into another table."""

from pathlib import Path
from typing import Annotated

import typer

import radharm
from radharm.cli.terminal import (
    ConfigFile,
    OptionalConfigFile,
    OutputTable,
    TableFile,
    TableFiles,
    guarded_config,
    guarded_model,
    say,
    say_statuses,
    say_written,
)
from radharm.data.columns import SOURCE_TABLE, STATUS
from radharm.data.status import NOT_CORRECTED, Cause
from radharm.errors import listed


def fit(
    tables: TableFiles,
    config: ConfigFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file (.rhm).")],
) -> None:
    """Fit the config's correctors on a table and save them."""
    model = radharm.fit(tables, guarded_config(config, output, *tables))
    model.save(output)
    say(f"{model.describe()}\nWrote model {model.id} to {output}.")


def apply(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `fit` or `run`.")],
    tables: TableFiles,
    output: OutputTable,
    config: OptionalConfigFile = None,
    source_table: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The fitted table whose new rows these are. Once for each TABLE."),
    ] = None,
) -> None:
    """Harmonize a table with a saved model.

    A config is only needed to join other tables than the fit did.
    """
    loaded = guarded_config(config, output, *tables)
    frozen = guarded_model(model, output, tables)
    harmonized = frozen.apply(
        _by_name(tables, source_table) if source_table else tables, loaded if config else None
    )
    radharm.write_table(harmonized, output)
    failed = say_statuses(harmonized)
    known = frozen.reading.get("tables", [])
    if known and harmonized[STATUS].str.match(f"{NOT_CORRECTED}{SOURCE_TABLE} .* {Cause.UNSEEN}").any():
        say(
            "If these are new rows of a fitted hospital, do not adopt them. Give `--source-table` one of: "
            f"{listed(map(repr, known), 30)}.",
            err=True,
        )
    say_written(harmonized, output)
    raise typer.Exit(failed)


def _by_name(tables: list[Path], names: list[str]) -> dict[str, Path]:
    if len(names) != len(tables) or len(set(names)) < len(names):
        raise radharm.InputError("Give `--source-table` once for each table, each time with another name.")
    return dict(zip(names, tables, strict=True))


def describe(model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]) -> None:
    """Show what a model does, and what it needs."""
    from radharm.model.description import full_description

    say(full_description(radharm.load_model(model)))


def augment(table: TableFile, config: ConfigFile, output: OutputTable) -> None:
    """Add the rows of the config's table augmenters."""
    augmented = radharm.augment(table, guarded_config(config, output, table))
    radharm.write_table(augmented, output)
    say_written(augmented, output)
