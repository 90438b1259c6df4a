"""How results show in a notebook."""

import base64
import pickle
import re
from xml.etree import ElementTree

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


def figure_texts(result):
    svg = base64.b64decode(re.search(r'base64,([^"]+)', result._repr_html_())[1])
    return [element.text for element in ElementTree.fromstring(svg) if element.text]


def test_a_plan_draws_what_differs(tmp_path):
    texts = figure_texts(radharm.plan(example_dicom(tmp_path, patients=2), jobs=1))
    assert {"CT kernel", "SHARP (1)", "SOFT (1)"} <= set(texts)


def test_labels_stay_text(tmp_path):
    table = example_table().replace({"SOFT": "<i>soft</i>"})
    model = radharm.fit(table, {"correctors": {"use": "combat", "batch": "acq_kernel"}})
    table.to_csv(tmp_path / "table.csv", index=False)
    for result in (model, radharm.plan(tmp_path / "table.csv")):
        assert {"<i>soft</i> (40)", "SHARP (40)"} <= set(figure_texts(result))
    html = model._repr_html_()
    assert "&lt;i&gt;soft&lt;/i&gt; (40)" in html
    assert "<i>" not in html
