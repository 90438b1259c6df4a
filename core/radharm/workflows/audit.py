"""`radharm audit`: how strong the scanner's effect is, before and after correction."""

from os import PathLike
from pathlib import Path

from radharm.config import ConfigSource, load_config
from radharm.evaluation.audit import audit_cohort
from radharm.evaluation.heldout import correct
from radharm.evaluation.preparation import prepare_cohort
from radharm.model.images import refuse_image_correctors
from radharm.report.audit import audit_page, audit_verdict
from radharm.report.page import Result, summarize, write_report
from radharm.tables import Tables, load_table, naming


def audit(table: Tables, config: ConfigSource = None, output: str | PathLike[str] | None = None) -> Result:
    """Measure each scan parameter's effect on the features, before and after the config's correctors.

    The correctors are scored on rows that they were not fitted on.

    Args:
        table: Raw features, as a path or a DataFrame, or several in a list or in a dict by name.
        config: A config, as a path, a dict or a `Config`. Its `evaluate` section names the batch, the subject
            and the outcome.
        output: A folder for report.html and summary.json. By default nothing is written.

    Returns:
        A result with `verdict`, the finding as text, and `summary`, the content of summary.json.

    Raises:
        InputError: The table has fewer than two batches or five subjects, or the config's correctors cannot
            be fitted on it.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> result = radharm.audit(example_table(), {"evaluate": {"batch": "acq_kernel"}})
        >>> result.summary["scanner_effect"]["before"]["features_affected"] > 0
        True
    """
    config = load_config(config)
    refuse_image_correctors(config)
    loaded = load_table(table, config)
    with naming(table):
        cohort = prepare_cohort(loaded, config)
        corrected = None
        if config.correctors:
            corrected = correct(cohort, cohort.config, cohort.all_rows).values
    findings = audit_cohort(cohort, corrected)
    verdict = audit_verdict(findings)
    summary = summarize("audit", verdict, findings.summary())
    if output is not None:
        write_report(Path(output), audit_page(findings, verdict), summary)
    return Result(summary, str(verdict))
