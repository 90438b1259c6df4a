"""The command that proposes a config."""

from pathlib import Path
from typing import Annotated

import typer

import radharm
from radharm.cli.images import Mask
from radharm.cli.terminal import Jobs, say
from radharm.runtime.system import shell_word


def plan(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT", help="Images as for `run`, or tables, or a folder of tables."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="CONFIG", help="The YAML file to write.")],
    mask: Mask = None,
    jobs: Jobs = None,
) -> None:
    """Look at the data, and write a config that harmonizes it."""
    proposed = radharm.plan(inputs, output=output, mask=mask, jobs=jobs)
    tables, commands = proposed.tables, []
    corrects = "correctors" in proposed.config
    if not tables and (corrects or not proposed.lacks_masks):
        commands.append(["run", *inputs, *(["--mask", mask] if mask else []), "-c", output, "-o", "results"])
        if proposed.lacks_masks:
            commands.append(["match", *inputs, "--model", "results/model.rhm", "-o", "matched"])
    elif tables and corrects:
        commands.append(["fit", *tables, "-c", output, "-o", "results/model.rhm"])
        commands.append(["apply", "results/model.rhm", *tables, "-o", "results/harmonized.csv"])
    if tables and "evaluate" in proposed.config:
        commands.append(["audit", *tables, "-c", output, "-o", "results"])
    say(f"{proposed}\n\nWrote {output}.{' Read it, and then:' if commands else ''}")
    for arguments in commands:
        say(f"  radharm {' '.join(shell_word(str(word)) for word in arguments)}")
