"""How results show in a notebook."""

import pickle

import radharm
from radharm.testing import example_dicom, example_table


def test_results_show_their_verdict_and_one_figure(tmp_path):
    config = {"evaluate": {"batch": "acq_kernel", "methods": ["combat"], "repeats": 2}}
    matching = {"correctors": {"use": "kernel_match", "batch": "acq_kernel"}}
    for result in (
        radharm.audit(example_table(), config),
        radharm.compare(example_table(), config, jobs=1),
        radharm.run(example_dicom(tmp_path / "scans"), matching, output=tmp_path / "out", jobs=1),
    ):
        headline = result.summary["verdict"].splitlines()[0]
        assert repr(result) == f"<radharm {result.summary['command']}: {headline}>"
        assert result._repr_html_().count("data:image/svg+xml") == 1
        assert pickle.dumps(result)


def test_labels_stay_text():
    table = example_table().replace({"SOFT": "<i>soft</i>"})
    html = radharm.fit(table, {"correctors": {"use": "combat", "batch": "acq_kernel"}})._repr_html_()
    assert "&lt;i&gt;soft&lt;/i&gt; (40)" in html
    assert "<i>" not in html
