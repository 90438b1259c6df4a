"""The command that adds new batches to a model."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import radharm
from radharm.cli.images import Mask, Params, RoiPatterns
from radharm.cli.terminal import Jobs, OptionalConfigFile, guarded_config, guarded_model, log_and_keep, say
from radharm.errors import Problem


def adopt(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model file from `fit`, `run` or `adopt`.")
    ],
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Tables of raw features, summaries, or images as for `extract`."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The new model file.")],
    config: OptionalConfigFile = None,
    mask: Mask = None,
    roi: RoiPatterns = None,
    params: Params = None,
    jobs: Jobs = None,
) -> None:
    """Add a new scanner or site to a saved model.

    The training data are not needed, and the batches that the model knows keep their values.
    """
    problems: list[Problem] = []
    loaded = guarded_config(config, output, model, *inputs)
    parent = guarded_model(model, output, inputs)
    extended = radharm.adopt(
        parent,
        inputs,
        loaded if config else None,
        mask=mask,
        rois=roi,
        params=params,
        jobs=jobs,
        on_problem=partial(log_and_keep, problems),
    )
    extended.save(output)
    say(f"{extended.describe()}\nWrote model {extended.id} to {output}.")
    raise typer.Exit(any(problem.failed for problem in problems))
