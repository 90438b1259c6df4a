"""`radharm plan`: a config that is proposed from the data."""

from pathlib import Path

from radharm.planning.images import plan_images
from radharm.planning.plan import Plan, refuse_edited
from radharm.planning.tables import find_tables, plan_tables
from radharm.recipe.arguments import Inputs, PathArgument, input_paths


def plan(
    inputs: Inputs,
    *,
    output: PathArgument | None = None,
    mask: PathArgument | None = None,
    jobs: int | None = None,
) -> Plan:
    """Look at a cohort, and propose a config that harmonizes it.

    Args:
        inputs: One or more DICOM folders, files or zip archives, image files or manifests.
            Or tables of features and of the patients' other data, or a folder of them.
        output: The YAML file to write. One that was edited is never replaced.
        mask: A mask file, for images that do not come with theirs.
        jobs: The number of worker processes. By default, one for each core.

    Returns:
        The plan. Print it to read it. Its `config` is for `run` or `fit`, and `lost` names the patients
        who will get no harmonized row.

    Raises:
        InputError: No image or feature was found, or `output` was edited.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_dicom
        >>> plan = radharm.plan(example_dicom("scans"), output="study.yaml")
        >>> plan.lost
        {}
    """
    if output is not None:
        refuse_edited(Path(output))
    paths = input_paths(inputs)
    if mask is None and (tables := find_tables(paths)):
        proposed = plan_tables(tables)
    else:
        proposed = plan_images(paths, Path(mask).absolute() if mask else None, jobs)
    if output is not None:
        proposed.save(output)
    return proposed
