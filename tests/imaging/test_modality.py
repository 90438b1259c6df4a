"""Each modality's record agrees with DICOM and is known wherever a modality needs code of its own."""

from typing import get_args

import pytest
from pydicom.uid import UID

from radharm.data.modality import MODALITIES, ModalityName
from radharm.io.dicom.parameters.acquisition import COLUMN_READERS
from radharm_plugins.extractors.base import PRESETS


def test_every_modality_can_be_configured_and_has_acquisition_columns():
    assert list(MODALITIES) == list(get_args(ModalityName)) == list(COLUMN_READERS)


@pytest.mark.parametrize("modality", MODALITIES.values(), ids=MODALITIES)
def test_a_record_names_a_preset_and_storage_classes_that_exist(modality):
    assert modality.default_preset in PRESETS
    for storage_class in modality.storage_classes:
        name = UID(storage_class).name.replace("Positron Emission Tomography", "PT").replace("PET", "PT")
        assert name.endswith(f"{modality.name} Image Storage")
