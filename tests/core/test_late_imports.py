"""A command does not load the slow libraries that only other commands need."""

import subprocess
import sys

import scipy

import radharm
from radharm.testing import example_dicom, example_table

PROGRAM = """
import sys, radharm
radharm.apply("model.rhm", "new.csv")
print(*sys.modules)
radharm.run("scans", output="results", jobs=1)
print(*sys.modules)
"""


def test_a_frozen_model_needs_no_slow_import(tmp_path):
    model = radharm.fit(example_table(), {"correctors": {"use": "combat", "batch": "acq_kernel"}})
    model.save(tmp_path / "model.rhm")
    radharm.write_table(example_table(patients=2), tmp_path / "new.csv")
    example_dicom(tmp_path / "scans", patients=1)
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    after_apply, after_run = (set(line.split()) for line in printed.splitlines())
    assert not after_apply & {"scipy.special", "scipy.sparse", "numba", "matplotlib"}
    assert not after_run & {"sklearn", "scipy.stats", "scipy.signal", "matplotlib"}
    # numba loads scipy.linalg, which in SciPy 1.16 loads scipy.sparse.
    assert "scipy.sparse" not in after_run or scipy.__version__.startswith("1.16.")


def test_fit_and_adopt_load_no_statistics_for_rois_of_like_size(tmp_path):
    table = example_table()
    table["original_shape_MeshVolume"] = table.groupby("acq_kernel").cumcount() + 100.0
    radharm.write_table(table, tmp_path / "old.csv")
    radharm.write_table(table.assign(acq_kernel="BONE"), tmp_path / "new.csv")
    program = """
import sys, radharm
model = radharm.fit("old.csv", {"correctors": {"use": "combat", "batch": "acq_kernel"}})
print(*sys.modules)
radharm.adopt(model, "new.csv")
print(*sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    after_fit, after_adoption = (set(line.split()) for line in printed.splitlines())
    assert not after_fit & {"scipy.special", "scipy.sparse"}
    assert not after_adoption & {"scipy.stats", "pydicom"}


def test_audit_and_compare_need_no_image_reader():
    program = "import sys, radharm; radharm.audit, radharm.compare; print(*sys.modules)"
    assert "pydicom" not in subprocess.check_output([sys.executable, "-c", program], text=True).split()
