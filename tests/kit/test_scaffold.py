import json
import os
import re
import site
import subprocess
import sys
import venv

import pandas as pd
import pytest

import radharm
from radharm.errors import InputError
from radharm.scaffold import KINDS, new_plugin
from radharm.simulation import write_study
from radharm_daemon.demo.run import push
from radharm_daemon.launch import launch
from tests.support import REPOSITORY, need_module, run_cli

CONFIG = """
correctors: [{use: my-centre, batch: acq_kernel, strength: 1}]
"""
NODE = "node: {state: state, dicom: {port: 0}, web: {port: 0}}\nroutes: [{name: ct, model: model.rhm}]\n"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_each_kinds_package_passes_its_own_tests(tmp_path, monkeypatch):
    packages = [new_plugin(f"Radharm-New_{kind}", kind, tmp_path) for kind in KINDS]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(package / "src") for package in packages))
    assert re.search(r"\d\d passed", run(sys.executable, "-m", "pytest", "-q", *packages, cwd=tmp_path))


@pytest.mark.parametrize(
    "name",
    [
        "",
        "../up",
        "a/b",
        "a b",
        "9lives",
        "x\n",
        'x"',
        "a--b",
        "é",
        "K\u212a",
        "x" * 41,
        "plugins",
        "no",
        "combat",
    ],
)
def test_an_unusable_name_is_refused_and_nothing_is_written(tmp_path, name):
    with pytest.raises(InputError, match="name"):
        new_plugin(name, "corrector", tmp_path / "here")
    assert not list(tmp_path.iterdir())


def test_it_never_overwrites(tmp_path):
    (readme := new_plugin("mine", "corrector", tmp_path) / "README.md").write_text("edited")
    with pytest.raises(InputError, match="exists already"):
        new_plugin("mine", "extractor", tmp_path)
    assert readme.read_text() == "edited"


def test_the_tutorials_corrector_and_hook_are_under_40_lines():
    page = (REPOSITORY / "docs" / "plugins.md").read_text(encoding="utf-8")
    files = re.findall(r'```python title=".*?"\n(.*?)```', page, re.DOTALL)
    assert len(files) == 2
    assert sum(len(code.splitlines()) for code in files) < 40


@pytest.fixture
def other_python(tmp_path):
    """A new environment that sees this one's packages, and installs into its own folder."""
    need_module("pip")
    need_module("hatchling")
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    (packages,) = {path.resolve() for path in (tmp_path / "env").rglob("site-packages")}
    lines = (f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages())
    (packages / "parent.pth").write_text("".join(lines))
    return tmp_path / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def test_an_installed_plugin_is_listed_compared_and_corrects_a_pushed_study(
    tmp_path, other_python, monkeypatch
):
    def other(*arguments):
        return run(other_python, "-m", *arguments, cwd=tmp_path)

    assert run_cli("plugins", "new", "my-centre", cwd=tmp_path).returncode == 0
    # Without an index, this also shows that the package asks for no radharm from one.
    other("pip", "install", "--no-index", "--no-build-isolation", "--ignore-installed", "./my-centre")
    assert re.search(r"corrector +my-centre +radharm-my-centre 0.1.0", other("radharm", "plugins", "list"))

    patients = write_study(tmp_path / "study", patients=16)
    raw = radharm.extract(tmp_path / "study", jobs=1)
    radharm.write_table(raw, tmp_path / "features.csv")
    (tmp_path / "config.yaml").write_text(CONFIG)
    (tmp_path / "plain.yaml").write_text("evaluate: {batch: acq_kernel, repeats: 2}")
    other("radharm", "compare", "features.csv", "-c", "plain.yaml", "-o", "compare", "-j", "1")
    assert "my-centre" in json.loads((tmp_path / "compare" / "summary.json").read_text())["methods"]
    other("radharm", "fit", "features.csv", "-c", "config.yaml", "-o", "model.rhm")
    with pytest.raises(radharm.RadharmError, match="Install the package radharm-my-centre"):
        radharm.load_model(tmp_path / "model.rhm")

    (config := tmp_path / "node.yaml").write_text(NODE)
    monkeypatch.setattr(sys, "executable", str(other_python))
    with launch(config) as node:
        push(patients[1].datasets(), node.address)
        node.wait_until_idle()
    other("radharm", "export", "-c", config, "-o", "pushed.csv")
    features = raw.filter(like="original_")
    expected = features.loc[1] - features[raw["acq_kernel"] == "SHARP"].median() + features.median()
    pushed = radharm.read_table(tmp_path / "pushed.csv")
    assert list(pushed["status"]) == ["ok"]
    pd.testing.assert_series_equal(pushed[features.columns].loc[0], expected, check_names=False, rtol=1e-9)
