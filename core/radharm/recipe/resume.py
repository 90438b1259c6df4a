"""Finished cases kept on disk, so that a rerun does only what is new, changed or failed."""

import base64
import hashlib
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict
from operator import methodcaller
from pathlib import Path

from radharm.data.columns import STATUS, ColumnRoles
from radharm.data.status import is_refused
from radharm.errors import Problem
from radharm.io.cases import Case
from radharm.options.imaging import ImagingOptions
from radharm.recipe.case import CaseResult, Plan
from radharm.recipe.fingerprint import plan_fingerprint
from radharm.runtime.system import file_state


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _sizes_and_times(paths: Iterable[str]) -> list[object]:
    """List the files' sizes and times."""
    stamps: list[object] = []
    for path in paths:
        with suppress(OSError):
            stamps.append((path, *file_state(path)))
    return stamps


class ResumeCache:
    """One JSON file for each case, named by a digest of its input files, of the plan and of the code."""

    def __init__(self, folder: Path, plan: Plan, options: ImagingOptions) -> None:
        self._folder = folder
        self._plan_fingerprint = plan_fingerprint(plan, options)
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, case: Case) -> Path:
        """Name the file that holds a case's result, if it was extracted as it is now."""
        files = _sizes_and_times(case.files)
        name = _digest(self._plan_fingerprint, case.key, case.identity, case.columns, case.state, files)
        return self._folder / f"{name}.json"

    def get(self, path: Path) -> CaseResult | None:
        """Read a stored result, or give None if there is no valid one."""
        try:
            saved = json.loads(path.read_bytes())
        except (OSError, ValueError):
            return None
        pictures = {int(row): base64.b64decode(png) for row, png in saved["pictures"].items()}
        problems = [Problem(**problem) for problem in saved["problems"]]
        return CaseResult(saved["rows"], problems, pictures, ColumnRoles(**saved["roles"]), saved["matched"])

    def put(self, path: Path, result: CaseResult) -> None:
        """Keep a result without failures. A write that is cut short leaves no valid JSON, so it is redone."""
        refused = any(is_refused(row[STATUS]) for row in result.matched)
        if not refused and not any(problem.failed for problem in result.problems):
            pictures = {row: base64.b64encode(png).decode() for row, png in result.pictures.items()}
            problems = [asdict(problem) for problem in result.problems]
            saved = {
                "rows": result.rows,
                "matched": result.matched,
                "problems": problems,
                "pictures": pictures,
                "roles": asdict(result.roles),
            }
            # An augmenter may give its acquisition values as NumPy's numbers.
            path.write_text(json.dumps(saved, default=methodcaller("item")), encoding="utf-8")

    def keep_only(self, paths: Collection[Path]) -> None:
        """Delete all other stored results."""
        for path in set(self._folder.glob(f"{'[0-9a-f]' * 64}.json")).difference(paths):
            path.unlink(missing_ok=True)
