"""What the commands share: common options, the layout of `--help`, and how they print."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from radharm.data.columns import STATUS
from radharm.data.status import OK, is_refused
from radharm.errors import Problem, counted, listed
from radharm.runtime.files import refuse_to_overwrite

if TYPE_CHECKING:
    import pandas as pd

    from radharm.config import Config
    from radharm.model import Model

_MOST_LISTED_SINGLY = 3
# What differs between like problems: paths, UIDs, serial numbers and measured values, but not `T1` or `T2`.
_PARTICULARS = re.compile(r"\S*(?:[/\\]|\d{3})\S*|\b\d+(?:\.\d+)?\b")

_CONFIG = typer.Option("--config", "-c", metavar="CONFIG", help="The YAML config.")
ConfigFile = Annotated[Path, _CONFIG]
OptionalConfigFile = Annotated[Path | None, _CONFIG]
TableFile = Annotated[Path, typer.Argument(metavar="TABLE", help="A table: CSV, TSV, workbook or Parquet.")]
TableFiles = Annotated[
    list[Path], typer.Argument(metavar="TABLE...", help="Tables: CSV, TSV, workbooks or Parquet.")
]
OutputTable = Annotated[
    Path,
    typer.Option("--output", "-o", metavar="TABLE", help="Where to write: .csv, .tsv, .xlsx or .parquet."),
]
OutputFolder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, metavar="N", help="Worker processes. Default: every core."),
]
Scheduler = Annotated[str | None, typer.Option(metavar="URL", help="Run on this Dask scheduler.")]


class PlainCommand(TyperCommand):
    """A command whose help shows an argument as `INPUT`, without Python's type, such as `<list[Path]>`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record is None:
                continue
            name, description = record
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((name.partition(" <")[0], description))
            else:
                sections["Options"].append((name, description))
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def guarded_config(path: Path | None, output: Path, *inputs: Path) -> Config:
    """Load the config, and refuse an output that would replace an input or a table that the config names."""
    from radharm.config import load_config

    config = load_config(path)
    refuse_to_overwrite(output, path, *inputs, *config.tables_named())
    return config


def guarded_model(path: Path, output: Path, inputs: list[Path]) -> Model:
    """Open the model, and refuse an output that would replace it or a table that it may join."""
    from radharm.model import load_model
    from radharm.model.reading import near_inputs, possible_tables

    model = load_model(path)
    refuse_to_overwrite(output, path, *possible_tables(near_inputs(model, inputs)))
    return model


def log_and_keep(problems: list[Problem], problem: Problem) -> None:
    """Log a problem, and add it to a list from which the command takes its exit status."""
    from radharm.recipe.arguments import log_problem

    log_problem(problem)
    problems.append(problem)


def _printable(text: object) -> str:
    """Replace control characters, which a label from a user's file could use to control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text))


def say(text: str, err: bool = False) -> None:
    """Print a message, with `err` to stderr."""
    typer.echo(_printable(text), err=err)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_printable, row))
    console.print(table)


def say_written(table: pd.DataFrame, path: Path) -> None:
    """Print how many rows were written, and where."""
    say(f"Wrote {counted(len(table), 'row')} to {path}.")


def say_statuses(table: pd.DataFrame) -> bool:
    """Print why rows are not `ok`, and return whether any was left uncorrected."""
    counts = Counter(status for status in table[STATUS] if status != OK)
    for status, count in counts.most_common(10):
        say(f"{count} of {len(table)} rows {status}", err=True)
    if len(counts) > 10:
        say(f"The `{STATUS}` column has {len(counts) - 10} more reasons.", err=True)
    return any(map(is_refused, counts))


def grouped_lines(problems: Iterable[tuple[str, str, str]]) -> list[str]:
    """A line for each (source, patient ID, text), but two lines for all of a kind that is frequent."""
    alike = defaultdict(list)
    for source, patient_id, text in problems:
        without_patient = text.replace(patient_id, "0") if len(patient_id) > 1 else text
        alike[_PARTICULARS.sub("", without_patient)].append((source, patient_id, text))
    lines = []
    for group in alike.values():
        if len(group) <= _MOST_LISTED_SINGLY:
            lines += [f"{source}: {text}" for source, _, text in group]
            continue
        (first_source, _, first_text), *others = group
        names = dict.fromkeys(patient_id or source for source, patient_id, _ in others)
        lines.append(f"{first_source}: {first_text}")
        lines.append(f"  and {len(others)} more like it, of {listed(names, 5)}")
    return lines
