"""The arguments that the functions on cohorts share. This loads no image reader, since tables need none."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from radharm.errors import Problem

if TYPE_CHECKING:
    from radharm.model import Model

log = logging.getLogger(__name__)

PathArgument = str | PathLike[str]
Inputs = PathArgument | Iterable[PathArgument]
OnProblem = Callable[[Problem], object]
Patterns = str | Sequence[str] | None
Params = str | PathLike[str] | Mapping[str, Any] | None

_MOST_LOGGED_ALIKE = 3


def log_problem(problem: Problem) -> None:
    """Log why a file, series or ROI gave no row."""
    log.warning("%s: %s", "Failed" if problem.failed else "Skipped", problem)


def brief_log(see: Path) -> OnProblem:
    """Log every failure, but only the first few that are skipped for one reason, since a file lists all."""
    skipped: Counter[str] = Counter()

    def on_problem(problem: Problem) -> None:
        skipped[problem.reason] += not problem.failed
        if problem.failed or skipped[problem.reason] <= _MOST_LOGGED_ALIKE:
            log_problem(problem)
        elif skipped[problem.reason] == _MOST_LOGGED_ALIKE + 1:
            log.warning("More like this will be listed in %s: %s", see, problem.reason)

    return on_problem


def input_paths(inputs: Inputs) -> list[Path]:
    """Make the inputs' paths absolute, since workers on a cluster have their own working folders."""
    if isinstance(inputs, str | PathLike):
        inputs = [inputs]
    return [Path(path).absolute() for path in inputs]


def model_for(model: Model | str | PathLike[str], inputs: Sequence[Path]) -> Model:
    """Open a model if its file is given, and let it look for its joined tables beside the inputs."""
    from radharm.model import Model, load_model
    from radharm.model.reading import near_inputs

    return near_inputs(model if isinstance(model, Model) else load_model(model), inputs)
