import pytest

import radharm
from radharm.options.yaml_file import read_yaml
from radharm.planning.plan import Choice, Plan

AWKWARD = [
    "a\nwide: true",
    "x\u2028y\x85z",
    "007",
    "NO",
    "*GTV",
    "# no",
    "a: [b",
    "'\"",
    "\x1b[0m",
    "Ödem",
    "l" * 300,
]


def test_labels_stay_text_in_values_and_comments(tmp_path):
    choices = [Choice(name, "roi_names", {name: [name]}) for name in AWKWARD]
    choices += [Choice(name) for name in AWKWARD]
    choices += [Choice("Offered.", "tags", AWKWARD, active=False), Choice("Chosen.", "rois", AWKWARD)]
    plan = Plan(AWKWARD, choices, dict.fromkeys(AWKWARD, "no mask"))
    plan.save(tmp_path / "study.yaml")
    expected = {"roi_names": {name: [name] for name in AWKWARD}, "rois": AWKWARD}
    assert read_yaml(tmp_path / "study.yaml")[0] == plan.config == expected


def test_an_offered_step_is_switched_on_by_removing_its_comment_sign(tmp_path):
    steps = [{"use": "kernel_match", "batch": ["acq_kernel"]}, {"use": "combat", "batch": ["site"]}]
    plan = Plan([], [Choice("Why.", "correctors", steps[:1]), Choice("Or.", "correctors", steps[1:], False)])
    assert plan.config == {"correctors": steps[:1]}
    (tmp_path / "study.yaml").write_text(plan.to_yaml().replace("# - ", "- "))
    assert read_yaml(tmp_path / "study.yaml")[0] == {"correctors": steps}


@pytest.mark.parametrize(
    "edit", [lambda text: text.replace("GTV", "CTV"), "{}wide: true\n".format, "x".format]
)
def test_only_an_unedited_plan_is_replaced(tmp_path, edit):
    path = tmp_path / "study.yaml"
    Plan([], [Choice("Why.", "rois", ["Lung"])]).save(path)
    plan = Plan([], [Choice("Why.", "rois", ["GTV"])])
    plan.save(path)
    edited = edit(path.read_text())
    path.write_text(edited)
    with pytest.raises(radharm.InputError, match="was edited"):
        plan.save(path)
    assert path.read_text() == edited
