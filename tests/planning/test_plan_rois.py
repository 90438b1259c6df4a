import pytest

from radharm.planning.images.rois import plan_rois
from radharm.planning.images.survey import Surveyed
from radharm.planning.plan import Plan

TYPED = [
    *("GTVp1", "GTVp_7000", "GTV 66Gy", "GTV70", "GTVp_CT1PT1", "GTVpet", "GTV-T", "GTVnx", "whole tumor"),
    *("Primärtumor", "GTV PT", "Läsion", "Tumeur", "Lésion", "Lesión primaria", "Tümör", "Опухоль", "肿瘤"),
]
OTHERS = [
    *("GTVn1", "GTVnd", "GTVsb", "GTV_LK", "GTV ggl", "GTV linfonodi", "GTV Ganglios", "Tumorbett", "zGTV"),
    *(
        "z_GTV",
        "lit tumoral",
        "Lunge-GTV",
        "Total Lung - GTV",
        "Kidney_L-GTV",
        "GTV_opt",
        "Tumor Ödem",
        "IGTV",
    ),
]


def rois_planned(*names_of_patients):
    scans = [
        Surveyed(None, {"patient_id": f"p{number}"}, rois=list(names), drawn=list(names))
        for number, names in enumerate(names_of_patients)
    ]
    return Plan(*plan_rois(scans)).config, [scan.rois for scan in scans]


@pytest.mark.parametrize(
    "other",
    ["GTVn", "GTV_N1", "GTV nodes", "GTV-2", "GTV+5", "GTV_3mm", "PTV", "Lung-GTV", "Tumor bed", "GTV_Edema"],
)
def test_spellings_of_the_tumour_are_merged_and_nothing_else(other):
    spellings = ["GTV-1", "gtv1", "GTVp", "GTV_primary", "Tumour", "Neoplasm, Primary", "GTV_Mass_CT"]
    config, chosen = rois_planned(["GTV", other, "Cord"], *([name] for name in spellings), [other])
    assert set(config["roi_names"]["GTV"]) == {"GTV", *spellings}
    assert config["rois"] == ["GTV"]
    assert chosen == [["GTV"]] * 8 + [[]]


def test_names_that_one_patient_has_both_of_stay_apart():
    config, chosen = rois_planned(["GTV", "GTVp"], ["GTVp"], ["GTVp"], ["Tumor"], ["GTV"], ["GTV_lung"])
    assert config["roi_names"] == {"GTVp": ["GTVp", "Tumor"]}
    assert chosen == [["GTV", "GTVp"], ["GTVp"], ["GTVp"], ["GTVp"], ["GTV"], ["GTV_lung"]]


def test_without_a_tumour_all_rois_are_kept_and_their_spellings_merged():
    config, _ = rois_planned(["Lung_L", "Lung_R", "L1"], ["Lung_L", "L2"], ["LungLeft", "lung-right"])
    assert config == {"roi_names": {"Lung_L": ["Lung_L", "LungLeft"], "Lung_R": ["Lung_R", "lung-right"]}}


def test_tg_263_and_other_languages():
    config, chosen = rois_planned(*([name] for name in [*TYPED, *OTHERS]))
    assert set(config["roi_names"]["GTV"]) == set(TYPED)
    assert chosen == [["GTV"]] * len(TYPED) + [[]] * len(OTHERS)


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("Parotid_L", "Left Parotid", True),
        ("Lunge li", "Lunge_links", True),
        ("Œsophage", "œsophage ", True),
        ("Parotid_L", "R Parotid", False),
        ("VB_T1", "VB_T2", False),
        ("GTV_CT1", "GTV_CT2", False),
        ("GTV_40", "GTV_50", False),
    ],
)
def test_two_patients_names_are_merged_only_for_one_structure(first, second, merged):
    _, (one, other) = rois_planned([first], [second])
    assert (one == other) == merged
