"""What operators type as the contrast agent."""

import pytest

from radharm.io.dicom.parameters.contrast import has_contrast

UNENHANCED = ["NO IV", "No I.V. contrast", "NATIV", "ohne KM", "SANS IV", "w/o", "W/O contrast", "N/A"]
UNENHANCED += ["non-contrast", "WATER", "Saline", "oral, no IV", "water + saline"]
ENHANCED = ["Omnipaque + saline", "water & IV", "IV, no oral", "w/ and w/o", "water soluble iodine", "NOVA"]


@pytest.mark.parametrize(("agents", "expected"), [(UNENHANCED, "no"), (ENHANCED, "yes")])
def test_only_an_agent_in_the_blood_counts_as_contrast(agents, expected):
    assert {agent: has_contrast({"ContrastBolusAgent": agent}) for agent in agents} == dict.fromkeys(
        agents, expected
    )


def test_an_intravenous_route_counts_although_only_the_drink_is_named():
    assert has_contrast({"ContrastBolusAgent": "Water", "ContrastBolusRoute": "Oral & IV"}) == "yes"
