"""The commands that read images."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import radharm
from radharm.cli.terminal import (
    Jobs,
    OptionalConfigFile,
    OutputFolder,
    OutputTable,
    Scheduler,
    grouped_lines,
    guarded_config,
    log_and_keep,
    say,
    say_statuses,
    say_written,
    show_table,
)
from radharm.data.columns import AUGMENTATION, HARMONIZED_BY
from radharm.errors import Problem, counted, from_to, listed_with_sizes
from radharm.runtime.parallel import start_workers_early

if TYPE_CHECKING:
    import pandas as pd

Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT",
        help="DICOM folders, files or zip archives; NIfTI, NRRD or MHA images; manifest tables.",
    ),
]
Mask = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="A mask (NIfTI, NRRD, MHA, RTSTRUCT, SEG) or a folder of masks."),
]
RoiPatterns = Annotated[
    list[str] | None,
    typer.Option("--roi", metavar="PATTERN", help="Only ROIs with such a name. May be repeated."),
]
Params = Annotated[
    str | None, typer.Option(metavar="FILE", help="A pyradiomics parameter file, or a preset's name.")
]

_SHOWN_AS_RANGES = ("acq_pixel_spacing_mm", "acq_exposure_mas", "acq_ctdivol_mgy", "acq_dose_mbq")
_OTHER_TABLES = {
    "After the image correctors alone": "matched.csv",
    "Shift of each feature": "relative_shift.csv",
    "With copies": "augmented.csv",
}


def run(
    inputs: Inputs,
    output: OutputFolder,
    config: OptionalConfigFile = None,
    model: Annotated[
        Path | None, typer.Option("--model", metavar="MODEL", help="Apply this model instead of fitting one.")
    ] = None,
    mask: Mask = None,
    roi: RoiPatterns = None,
    params: Params = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Extract, harmonize and report, in one go."""
    _start_workers(inputs, jobs, scheduler)
    result = radharm.run(
        inputs,
        config,
        output=output,
        model=model,
        mask=mask,
        rois=roi,
        params=params,
        jobs=jobs,
        scheduler=scheduler,
    )
    failed = any(problem.failed for problem in result.problems)
    say(f"Raw features of {_count_rows(result.raw)}: {output / 'features.csv'}")
    for what, name in _OTHER_TABLES.items():
        if (output / name).exists():
            say(f"{what}: {output / name}")
    if result.model is None:
        say("No corrector was given. `radharm plan` says whether these scans need one.")
    elif model is None:
        say(f"{result.model.describe()}\nModel: {output / 'model.rhm'}")
    if result.harmonized is not None:
        failed |= say_statuses(result.harmonized)
        say(f"Harmonized features: {output / 'harmonized.csv'}")
    say(f"\n{result.summary['verdict']}\nReport: {output / 'report.html'}")
    raise typer.Exit(failed)


def _start_workers(inputs: list[Path], jobs: int | None, scheduler: str | None) -> None:
    if not scheduler:
        start_workers_early(inputs, jobs, "radharm.recipe.cohort")


def _count_rows(raw: "pd.DataFrame") -> str:
    if AUGMENTATION in raw and raw[AUGMENTATION].notna().any():
        return f"{len(raw)} rows, {raw[AUGMENTATION].notna().sum()} of them simulated"
    return counted(len(raw), "row")


def extract(
    inputs: Inputs,
    output: OutputTable,
    config: OptionalConfigFile = None,
    mask: Mask = None,
    roi: RoiPatterns = None,
    params: Params = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    model: Annotated[
        Path | None,
        typer.Option(
            "--model", metavar="MODEL", help="Extract as for this model, and after its image correctors."
        ),
    ] = None,
) -> None:
    """Compute raw features, one row for each series and ROI."""
    _start_workers(inputs, jobs, scheduler)
    from radharm.io.tables import check_writable

    check_writable(output)
    loaded = guarded_config(config, output, *inputs)
    problems: list[Problem] = []
    table = radharm.extract(
        inputs,
        loaded,
        mask=mask,
        rois=roi,
        params=params,
        jobs=jobs,
        scheduler=scheduler,
        cache=output.with_name(f".{output.name}.cache"),
        model=model,
        on_problem=partial(log_and_keep, problems),
    )
    radharm.write_table(table, output)
    say_written(table, output)
    failures = sum(problem.failed for problem in problems)
    if failures:
        say(f"Failed: {failures}, see above.")
    if HARMONIZED_BY in table:
        failures += say_statuses(table)
    raise typer.Exit(failures > 0)


def match(
    inputs: Inputs,
    output: OutputFolder,
    model: Annotated[
        Path | None, typer.Option("--model", metavar="MODEL", help="A model with image correctors.")
    ] = None,
    spacing: Annotated[
        float | None,
        typer.Option(metavar="MM", help="Resample images and masks to cubic voxels of this size."),
    ] = None,
    config: OptionalConfigFile = None,
    mask: Mask = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Write matched or resampled images, for other tools."""
    problems: list[Problem] = []
    manifest = radharm.match(
        inputs,
        config,
        model=model,
        output=output,
        spacing=spacing,
        mask=mask,
        jobs=jobs,
        scheduler=scheduler,
        on_problem=partial(log_and_keep, problems),
    )
    refused = say_statuses(manifest)
    say(f"Images written: {manifest['Image'].nunique()}. They are listed in {output / 'manifest.csv'}")
    raise typer.Exit(refused or any(problem.failed for problem in problems))


def inspect(
    inputs: Inputs,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="TABLE", help="Write one row for each series here."),
    ] = None,
    config: OptionalConfigFile = None,
) -> None:
    """Show a cohort's protocols, masks and problems, from headers alone."""
    loaded = guarded_config(config, output, *inputs) if output else config
    table = radharm.inspect(inputs, loaded, on_problem=lambda _: None)
    cells = table.map(_rounded).where(table.notna(), "")
    series = cells[cells["files"] != ""] if "files" in cells else cells[:0]
    for position, (_, of_modality) in enumerate(series.groupby("modality") if len(series) else ()):
        if position:
            say("")
        _show_protocols(of_modality)
    _show_roi_names(series)
    if not output:
        _show_series(series)
    problems = cells.loc[cells["problems"] != "", ["source", "patient_id", "problems"]].astype(str)
    if len(problems):
        say("\n  ".join(["\nProblems:", *grouped_lines(problems.itertuples(index=False, name=None))]))
    if output:
        radharm.write_table(table, output)
        say("")
        say_written(table, output)
    say("\nNext: `radharm plan` proposes a config for these scans.")


def _rounded(cell: object) -> object:
    return f"{cell:.4g}" if isinstance(cell, float) else cell


def _filled_columns(series: "pd.DataFrame", names: Sequence[str]) -> list[str]:
    return [name for name in names if name in series.columns and (series[name] != "").any()]


def _headings(names: Sequence[str]) -> list[str]:
    return [name.removeprefix("acq_") for name in names]


def _show_protocols(series: "pd.DataFrame") -> None:
    from radharm.data.parameters import PROTOCOL, Kind, scan_parameters

    parameters = [*scan_parameters(Kind.SCANNER), *scan_parameters(*PROTOCOL)]
    # A column that says `none` or `no` for all series would only widen the table.
    used = [one.column for one in parameters if set(series.get(one.column, ())) - {"", "no", "none"}]
    names = _filled_columns(series, ["modality", *used])
    if names:
        ranged = _filled_columns(series, _SHOWN_AS_RANGES)
        rows = []
        for protocol, alike in series.groupby(names, sort=False):
            rows.append([*protocol, *(_range(alike[name]) for name in ranged), len(alike)])
        show_table(
            [*_headings([*names, *ranged]), "series"], sorted(rows, key=lambda row: row[-1], reverse=True)
        )


def _range(cells: "pd.Series") -> str:
    import pandas as pd

    return from_to(pd.to_numeric(cells, errors="coerce").dropna())


def _show_roi_names(series: "pd.DataFrame") -> None:
    counts = Counter(name for names in series.get("rois", ()) for name in names.split("; ") if name)
    if counts:
        say(f"\nROIs, with their number of series: {listed_with_sizes(dict(counts.most_common()), 40)}")


def _show_series(series: "pd.DataFrame") -> None:
    names = _filled_columns(series, ["patient_id", "modality", "description", "acq_exposure_mas", "rois"])
    if names:
        say("")
        show_table(_headings(names), series[names].to_numpy())
