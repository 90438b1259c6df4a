import pandas as pd

import radharm
from radharm.simulation import Patient, write_study
from radharm_daemon.demo.run import push
from radharm_daemon.launch import launch
from radharm_daemon.outputs.export import export

CONFIG = """
augmenters:
  - {use: poisson, fractions: [0.5]}
  - {use: dafit, side_study: cohort.csv}
node: {state: state, quiet_seconds: 0.2, dicom: {port: 0}, web: {port: 0}}
routes: [{name: ct, model: model.rhm}]
"""


def test_a_node_gives_one_patient_the_marked_rows_that_run_gives_it_in_a_cohort(tmp_path):
    write_study(tmp_path / "study", patients=10)
    cohort = radharm.extract(
        tmp_path / "study", {"augmenters": [{"use": "poisson", "fractions": 0.5}]}, jobs=1
    )
    radharm.write_table(cohort, tmp_path / "cohort.csv")
    radharm.fit(cohort, {"correctors": [{"use": "combat", "batch": "acq_kernel"}]}).save(
        tmp_path / "model.rhm"
    )
    (config := tmp_path / "config.yaml").write_text(CONFIG)
    with launch(config) as node:
        push(Patient(3).datasets(), node.address)
        node.wait_until_idle()
    received = export(config)
    assert received["augmentation"].fillna("").tolist() == ["", "poisson 50%", "dafit 1", "dafit 2"]
    assert received["source_row"].nunique() == 1

    radharm.run(tmp_path / "study", config, model=tmp_path / "model.rhm", output=tmp_path / "run", jobs=1)
    expected = radharm.read_table(tmp_path / "run" / "augmented.csv").query("patient_id == 'SIM-004'")
    pd.testing.assert_frame_equal(
        received.filter(like="original_"),
        expected.filter(like="original_").reset_index(drop=True),
        rtol=1e-12,
    )
