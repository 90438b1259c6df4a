"""The commands that take tables: fitting and applying models, augmenting, and measuring what helps."""

from pathlib import Path
from typing import Annotated

import typer

import radharm
from radharm.cli.terminal import (
    ConfigFile,
    Jobs,
    OptionalConfigFile,
    OutputFolder,
    OutputTable,
    Scheduler,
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
from radharm.runtime.parallel import start_workers

_BYTES_WORTH_A_WORKER = 2_000_000


def fit(
    tables: TableFiles,
    config: ConfigFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file (.rhm).")],
) -> None:
    """Fit the config's correctors on tables or summaries, and save them."""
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


def describe(model: Annotated[Path, typer.Argument(metavar="FILE", help="A model or a summary.")]) -> None:
    """Show what a model does and needs, or what a summary holds."""
    from radharm.model.description import full_description
    from radharm.summaries.summary import is_summary, load_summary

    say(load_summary(model).describe() if is_summary(model) else full_description(radharm.load_model(model)))


def summarize(
    tables: TableFiles,
    config: ConfigFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The summary (.json).")],
) -> None:
    """Write a table's sums, to share in place of its rows."""
    summary = radharm.summarize(tables, guarded_config(config, output, *tables))
    summary.save(output)
    say(f"{summary.describe()}\nWrote {output}.")


def augment(table: TableFile, config: ConfigFile, output: OutputTable) -> None:
    """Add the rows of the config's table augmenters."""
    augmented = radharm.augment(table, guarded_config(config, output, table))
    radharm.write_table(augmented, output)
    say_written(augmented, output)


def audit(
    tables: TableFiles, output: OutputFolder, config: OptionalConfigFile = None, jobs: Jobs = None
) -> None:
    """Measure the scanner's share in a table, before and after correction."""
    if sum(table.stat().st_size for table in tables if table.is_file()) > _BYTES_WORTH_A_WORKER:
        modules = ["radharm.evidence.audit", "radharm.evidence.statistics.trees", "scipy.special"]
        start_workers(jobs, modules, join_in=True, most=2)
    result = radharm.audit(tables, config, output, jobs=jobs)
    say(f"{result.verdict}\nReport: {output / 'report.html'}")


def compare(
    tables: TableFiles,
    output: OutputFolder,
    config: OptionalConfigFile = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Try every applicable corrector on held-out rows, and recommend one."""
    if not scheduler:
        start_workers(jobs, ["radharm.evidence.scoring.split", "scipy.stats"], join_in=True)
    result = radharm.compare(tables, config, output, jobs=jobs, scheduler=scheduler)
    say(f"{result.verdict}\nReport: {output / 'report.html'}")
