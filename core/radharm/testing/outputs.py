"""The rules for outputs. They really deliver, to wherever the output's options point."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from radharm.data.columns import STATUS
from radharm.data.status import NOT_CORRECTED
from radharm.errors import CaseError
from radharm.plugin.output import Output, Predecessor, Result
from radharm.testing.declaration import expect, expect_same, fresh


def copy_result(result: Result, folder: str) -> Result:
    """A result with tables and files of its own, so that a faulty output cannot harm the original."""
    files = []
    for number, path in enumerate(result.files):
        files.append(shutil.copyfile(path, Path(folder, f"{number}-{path.name}")))
    return replace(result, raw=result.raw.copy(), table=result.table.copy(), files=files)


def delivers_a_result(output: Output, result: Result) -> None:
    """An ordinary result is delivered without an error."""
    output.deliver(result)


def accepts_a_result_twice(output: Output, result: Result) -> None:
    """After a crash, a node delivers a result again with the same `uid`. That must not fail."""
    result = replace(result, uid="2.25.2")
    output.deliver(result)
    output.deliver(result)
    fresh(output).deliver(result)


def leaves_the_result_unchanged(output: Output, result: Result) -> None:
    """The tables are not written to, and the node's DICOM files are neither changed nor moved."""
    result = replace(result, uid="2.25.3")
    raw, table = result.raw.copy(), result.table.copy()
    contents = {path: path.read_bytes() for path in result.files}
    output.deliver(result)
    expect_same(result.raw, raw)
    expect_same(result.table, table)
    for path, content in contents.items():
        expect(path.exists() and path.read_bytes() == content, f"the file {path.name} has changed.")


def copes_with_a_refused_row(output: Output, result: Result) -> None:
    """A result with a row that the model refused, whose features are empty, is delivered or a `CaseError`."""
    raw = pd.concat([result.raw, result.raw.iloc[:1].assign(roi_name="second ROI")], ignore_index=True)
    table = raw.assign(**{STATUS: "ok"})
    table.loc[len(table) - 1, list(result.features)] = np.nan
    table.loc[len(table) - 1, STATUS] = f"{NOT_CORRECTED}age is missing"
    harmonized = replace(
        result, uid="2.25.4", raw=raw, table=table, model_id="0123456789ab", harmonized=result.features
    )
    with suppress(CaseError):
        output.deliver(harmonized)


def copes_with_a_replacement(output: Output, result: Result) -> None:
    """A result can replace one that this output never got. It is delivered or a `CaseError`."""
    earlier = Predecessor(uid="2.25.5", study_uid="2.25.6")
    with suppress(CaseError):
        output.deliver(replace(result, uid="2.25.7", predecessors=[earlier]))


RULES = [
    delivers_a_result,
    accepts_a_result_twice,
    leaves_the_result_unchanged,
    copes_with_a_refused_row,
    copes_with_a_replacement,
]
