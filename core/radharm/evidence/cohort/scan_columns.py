"""Finding the scan parameters among a table's own and joined columns, by their names."""

import re

import pandas as pd

from radharm.config import Config
from radharm.data.columns import feature_columns, is_acquisition
from radharm.evidence.cohort.corrector_options import role_values
from radharm.options.roles import Role

# DICOM's keywords and their usual short forms, in lower case and without punctuation.
_NAMES = (
    "(scanner)?(manufacturer|vendor)(s?model)?|scanner(model|type)?|model|station|deviceserialnumber",
    "site|cent(er|re)|hospital|institution|batch|protocol|sourcetable|software(versions?)?",
    "(slice)?thickness|st|(slice|pixel|voxel|inplane)(spacing|size|resolution|volume)[xyz]?|spacing[xyz]?",
    "spacingbetweenslices|slice(gap|interval|increment)|reconstruction(diameter|method|algorithm)?",
    "fov|fieldofview|(convolution|recon|reconstruction)?kernel(resolution|type|group)?|filter(type)?",
    "kvp?|(tube)?voltage|(xray)?tubecurrent|mas?|exposure(time)?|ctdi(vol)?|(spiral)?pitch(factor)?",
    "focalspots?|(revolution|rotation)time|iterative|ce|contrast(enhanced|enhancement|phase|(bolus)?agent)?",
    "(magnetic)?fieldstrength|tesla|t[eri]|(echo|repetition|inversion)time|flipangle|echotrainlength",
    "(pixel)?bandwidth|numberofaverages|nex|(receive)?coil|(diffusion)?bvalue",
    "uptaketime|(actual)?frameduration|(numberof)?(iterations|subsets)|tof|psf|tracer|injecteddose",
)
_SCAN_COLUMN = re.compile(
    f"(ct|mri?|pet|dicom|scan)?({'|'.join(_NAMES)})(name|id|(in)?(mm3?|ms|mas?|kvp?|mgy|min|mbq|deg|hz|t|s))?"
)


def with_scan_columns(table: pd.DataFrame, config: Config) -> Config:
    """Add the columns that are named like scan parameters to the config's `evaluate.parameters`.

    A column that the config gives another meaning, such as the outcome or a feature, is not added.
    """
    settings = config.evaluate
    taken = {
        *feature_columns(table.columns, config.features, config.exclude),
        *role_values(config, Role.COVARIATES),
        *settings.parameters,
        settings.subject,
        settings.target,
    }
    if settings.survival:
        taken |= {settings.survival.time, settings.survival.event}
    found = []
    for name in table.columns:
        if isinstance(name, str) and name not in taken and not is_acquisition(name):
            plain = re.sub(r"[\W_]", "", name.casefold())
            if _SCAN_COLUMN.fullmatch(plain) and table[name].nunique() > 1:
                found.append(name)
    if not found:
        return config
    settings = settings.model_copy(update={"parameters": (*settings.parameters, *found)})
    return config.model_copy(update={"evaluate": settings})
