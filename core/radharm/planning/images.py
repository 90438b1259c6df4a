"""The plan for a cohort of images."""

from collections.abc import Sequence
from pathlib import Path

from radharm.errors import InputError
from radharm.io.cases import index
from radharm.planning.plan import Plan


def plan_images(inputs: Sequence[Path], mask: Path | None, jobs: int | None) -> Plan:
    """Propose a config from the headers and masks."""
    catalog = index(inputs, mask, jobs=jobs)
    if not catalog.cases and not catalog.unmasked:
        raise InputError("No image series was found.")
    return Plan([f"{len(catalog.cases)} scans with masks."], [])
