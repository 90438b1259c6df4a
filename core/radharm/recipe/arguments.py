"""The arguments that the functions on cohorts share. This loads no image reader, since tables need none."""

from __future__ import annotations

import logging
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


def log_problem(problem: Problem) -> None:
    """Log why a file, series or ROI gave no row."""
    log.warning("%s: %s", "Failed" if problem.failed else "Skipped", problem)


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
