"""Many cases: find them, and extract them in parallel. A rerun does only what is new, changed or failed."""

from __future__ import annotations

import base64
import hashlib
import json
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING

from radharm.config import Config
from radharm.data.columns import STATUS, ColumnRoles
from radharm.data.status import is_refused
from radharm.errors import InputError, Problem
from radharm.io.cases import Case, Catalog, index
from radharm.recipe.arguments import Inputs, OnProblem, PathArgument, input_paths, log_problem
from radharm.recipe.case import CaseResult, extract_case
from radharm.recipe.extraction import Extraction
from radharm.recipe.segmenting import build_segmenters, with_segmented_cases
from radharm.runtime.parallel import run_tasks
from radharm.runtime.system import file_state

if TYPE_CHECKING:
    from radharm.recipe.recipe import Recipe

log = logging.getLogger(__name__)


_NEEDS_SEGMENTERS = "Scans without masks need a config with `segmenters`, also when a model is applied."


@dataclass(frozen=True)
class CohortRunner:
    """Where a cohort's cases are extracted, where finished ones are kept, and who hears of problems."""

    jobs: int | None = None
    scheduler: str | None = None
    cache: Path | None = None
    on_problem: OnProblem = log_problem

    def find(
        self, inputs: Inputs, config: Config, mask: PathArgument | None = None, then: Extraction | None = None
    ) -> Catalog:
        """Group the inputs into cases by their headers. Meanwhile the workers get ready for `then`."""
        # An earlier run may have left nothing to extract.
        resumes = self.cache is not None and self.cache.exists()
        catalog = index(
            input_paths(inputs),
            Path(mask).absolute() if mask else None,
            config,
            jobs=self.jobs,
            scheduler=self.scheduler,
            warm_up=then.prepare if then and not resumes else None,
        )
        return with_segmented_cases(catalog, build_segmenters(config))

    def find_and_extract(self, inputs: Inputs, recipe: Recipe, mask: PathArgument | None) -> CaseResult:
        """Extract all cases in the inputs, with a recipe that has nothing to learn from them."""
        catalog = self.find(inputs, recipe.config, mask, then=recipe.extraction)
        catalog.cases = recipe.with_scan_columns(catalog.cases)
        return self.extract(catalog, recipe)

    def extract(self, catalog: Catalog, recipe: Recipe) -> CaseResult:
        """Extract all cases, in an order that does not depend on the workers. No row at all is an error."""
        cohort = CaseResult(problems=list(catalog.problems))
        self.tell(catalog.problems)
        if self.cache is None or not catalog.cases:
            results = list(self._extract_all(catalog.cases, recipe.extraction))
        else:
            finished = ResumeCache(self.cache, recipe.extraction.fingerprint(recipe.config))
            results = self._resume(catalog.cases, recipe.extraction, finished)
        for result in results:
            cohort.extend(result)
            self.tell(result.problems)
        if not cohort.rows:
            cause = f"The first problem: {cohort.problems[0]}" if cohort.problems else "No image was found."
            if cohort.problems and cohort.problems[0] in catalog.lacking_masks:
                cause += f". {_NEEDS_SEGMENTERS}"
            raise InputError(f"Nothing was extracted. {cause}")
        return cohort

    def tell(self, problems: Iterable[Problem]) -> None:
        """Pass each problem to `on_problem`."""
        for problem in problems:
            self.on_problem(problem)

    def _extract_all(self, cases: Sequence[Case], extraction: Extraction) -> Iterator[CaseResult]:
        task = partial(_extract, extraction=extraction)
        return run_tasks(task, cases, self.jobs, self.scheduler, "Extracting", _crashed, extraction.prepare)

    def _resume(self, cases: Sequence[Case], extraction: Extraction, cache: ResumeCache) -> list[CaseResult]:
        """Extract the cases that the cache lacks, and store each as soon as it is done."""
        paths = [cache.path(case) for case in cases]
        results, pending = {}, {}
        for position, path in enumerate(paths):
            stored = cache.get(path)
            if stored is None:
                pending[position] = cases[position]
            else:
                results[position] = stored
        if results:
            log.info("%d of %d cases are unchanged since the last run.", len(results), len(cases))
        extracted = self._extract_all(list(pending.values()), extraction)
        for position, result in zip(pending, extracted, strict=True):
            results[position] = result
            cache.put(paths[position], result)
        cache.keep_only(paths)
        return [results[position] for position in range(len(cases))]


def _crashed(case: Case) -> CaseResult:
    return CaseResult(problems=[case.problem("its worker process crashed or ran out of memory")])


def _extract(case: Case, extraction: Extraction) -> CaseResult:
    try:
        return extract_case(case, extraction)
    except MemoryError:
        return CaseResult(problems=[case.problem("out of memory")])


class ResumeCache:
    """One JSON file for each case, named by a digest of its input files and the fingerprint."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self._folder = folder
        self._fingerprint = fingerprint
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, case: Case) -> Path:
        """Name the file that holds a case's result, if it was extracted as it is now."""
        files = _sizes_and_times(case.files)
        parts = (self._fingerprint, case.key, case.identity, case.columns, case.state, files)
        return self._folder / f"{hashlib.sha256(repr(parts).encode()).hexdigest()}.json"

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


def _sizes_and_times(paths: Iterable[str]) -> list[object]:
    stamps: list[object] = []
    for path in paths:
        with suppress(OSError):
            stamps.append((path, *file_state(path)))
    return stamps
