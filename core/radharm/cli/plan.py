"""The command that proposes a config."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import radharm
from radharm.cli.images import Inputs, Mask
from radharm.cli.terminal import Jobs, say


def plan(
    inputs: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="CONFIG", help="The YAML file to write.")],
    mask: Mask = None,
    jobs: Jobs = None,
) -> None:
    """Look at the data, and write a config that harmonizes it."""
    say(str(radharm.plan(inputs, output=output, mask=mask, jobs=jobs)))
    arguments = [*inputs, *(["--mask", mask] if mask else []), "-c", output, "-o", "results"]
    say(f"\nWrote {output}. Read it, and then:\n  radharm run {shlex.join(map(str, arguments))}")
