"""`plan`, and then the commands that it prints, on each folder of the reference data and on their union."""

import argparse
import contextlib
import logging
import shlex
import sys
import tempfile
from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

import radharm
from benchmarks.support import data_folder, print_table
from radharm.cli import build_app
from radharm.data.status import is_refused

UNION = "."
IMAGES = ("dose_pairs", "ibsi", "kernel_pairs", "lung1", "pet", "sarcoma", "seg", "vendors", UNION)
TABLES = (
    *("tables", "tables/combat_sva", "tables/ct_exposure_phantom", "tables/lung_cohort", "tables/multi_site"),
    *("tables/multi_site/abide.csv", "tables/multi_site/liver_eight_settings.csv.gz"),
    "tables/multi_site/travelling_heads.csv",
)


def printed_commands(*arguments: str) -> list[list[str]]:
    """Run one command, and give those that it prints for the user. Status 1 stands for rows that failed."""
    result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    Path(f"{arguments[0]}.log").write_text(result.output, encoding="utf-8")
    if result.exit_code > 1:
        raise radharm.InputError(result.output)
    return [shlex.split(line)[1:] for line in result.stdout.splitlines() if line.startswith("  radharm ")]


def delivered() -> pd.DataFrame:
    """The table that the commands left for the user."""
    for name in ("results/harmonized.csv", "results/features.csv"):
        if Path(name).exists() and len(Path(name).read_text(encoding="utf-8").splitlines()) > 1:
            return radharm.read_table(name)
    return pd.DataFrame(columns=["patient_id", "roi_name", "status"])


def check(source: Path) -> list[object]:
    """Count the patients or rows, those that were delivered and named as lost, and the faults."""
    for arguments in printed_commands("plan", str(source), "-o", "study.yaml", "-j", "1"):
        if arguments[0] in ("run", "fit", "apply"):
            printed_commands(*arguments, *(["-j", "1"] if arguments[0] == "run" else []))
    plan, table = radharm.plan(source, jobs=1), delivered()
    done = table[~table["status"].map(is_refused).astype(bool)] if "status" in table else table
    faults = [] if plan.to_yaml() == Path("study.yaml").read_text(encoding="utf-8") else ["plans differ"]
    if plan.tables:
        if len(table) - len(done) > len(plan.lost):
            faults.append("rows lost unforeseen")
        return [len(table), len(done), len(plan.lost), "; ".join(faults)]
    series = radharm.inspect(source, on_problem=lambda _: None)
    everyone, with_row = ({*rows["patient_id"].dropna().astype(str)} - {""} for rows in (series, done))
    whole_losses = {patient for patient, reason in plan.lost.items() if not reason.startswith("only the")}
    # A row's name gets a bracket or a number if another ROI of its scan has the same.
    shared = table["roi_name"][table["roi_name"].astype(str).str.contains(r" \[.*\]$| #\d+$")]
    for fault, names in (
        ("lost unforeseen", everyone - with_row - plan.lost.keys()),
        ("wrongly named lost", with_row & whole_losses),
        ("shared names", set(shared)),
    ):
        faults += [f"{fault}: {', '.join(sorted(names))}"] if names else []
    return [len(everyone), len(with_row), len(whole_losses), "; ".join(faults)]


def checked(name: str, output: Path) -> list[object]:
    source, folder = (data_folder() / name).absolute(), output / name.replace(UNION, "_")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder):
        try:
            return [name, *check(source)]
        except radharm.InputError as error:
            return [name, "", "", "", " ".join(str(error).split())]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", default=[*IMAGES, *TABLES])
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="Keep the configs, results and logs here."
    )
    options = parser.parse_args()
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as temporary:
        rows = [checked(name, options.keep or Path(temporary)) for name in options.folders]
    print_table(["Folder", "Patients or rows", "Delivered", "Named as lost", "Faults"], rows)
    sys.exit(any(row[-1] for row in rows))
