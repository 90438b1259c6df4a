"""The commands that measure whether harmonization helps."""

import radharm
from radharm.cli.terminal import Jobs, OptionalConfigFile, OutputFolder, Scheduler, TableFiles, say
from radharm.runtime.parallel import start_workers


def audit(tables: TableFiles, output: OutputFolder, config: OptionalConfigFile = None) -> None:
    """Measure the scanner's share in a table, before and after correction."""
    result = radharm.audit(tables, config, output)
    say(f"{result.verdict}\nReport: {output / 'report.html'}")


def compare(
    tables: TableFiles,
    output: OutputFolder,
    config: OptionalConfigFile = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Try every applicable corrector on held-out rows, and recommend one."""
    if not scheduler:
        start_workers(jobs, ["radharm.evidence.scoring.split", "scipy.stats"], join_in=True)
    result = radharm.compare(tables, config, output, jobs=jobs, scheduler=scheduler)
    say(f"{result.verdict}\nReport: {output / 'report.html'}")
