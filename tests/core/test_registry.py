"""Third parties' packages, broken in each way, are put on the path of a real `radharm` process."""

import re
import textwrap
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from pydantic import Field

from radharm.plugin.base import Plugin
from radharm.plugin.step import options_schema
from radharm.simulation import write_study
from tests.support import run_cli_process

CORRECTOR = """
import radharm

class Mine(radharm.Corrector):
    "Does nothing."
    name = {name!r}
    def learn(self, values, rows): pass
    def correct(self, values, rows): return values

@radharm.hookimpl
def radharm_correctors(): return [Mine]
"""
PACKAGES = {
    "healthy": CORRECTOR.format(name="healthy"),
    "usurper": CORRECTOR.format(name="combat"),
    "twin_a": CORRECTOR.format(name="twin"),
    "twin_b": CORRECTOR.format(name="twin"),
    "unimportable": "import a_module_that_is_absent",
    "misspelled": "import radharm\n@radharm.hookimpl\ndef radharm_corectors(): return []",
    "not_a_class": "import radharm\n@radharm.hookimpl\ndef radharm_correctors(): return [len]",
    "unmarked": "def radharm_correctors(): return []",
    "odd_command": """
        import radharm

        def odd(choice: "Absent"): pass

        @radharm.hookimpl
        def radharm_commands(): return [odd]
    """,
    "raising": CORRECTOR.format(name="raising").replace("pass", "{}['oops']"),
    "unresolved": CORRECTOR.format(name="unresolved").replace('"Does nothing."', 'size: "Absent" = 1'),
    "wrong_shape": """
        import radharm

        class Listing(radharm.Extractor):
            name = "listing"
            def extract(self, scan, roi): return [1.0, 2.0]

        @radharm.hookimpl
        def radharm_extractors(): return [Listing]
    """,
}


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    for name, source in PACKAGES.items():
        info = tmp_path / "site" / f"{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[radharm]\nplugin = {name}\n")
        (info.parent / f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir(tmp_path)


def test_the_list_names_each_faulty_package():
    result = run_cli_process("plugins", "list")
    assert result.returncode == 1
    listed = {tuple(line.split()[1:3]) for line in result.stdout.splitlines()}
    assert {("healthy", "healthy"), ("combat", "radharm"), ("native", "radharm")} <= listed
    assert "twin" not in result.stdout
    for name in PACKAGES.keys() - {"healthy", "raising", "unresolved", "wrong_shape"}:
        assert f"{name} 1.0" in result.stderr


def test_show_gives_a_plugins_options_and_defaults():
    shown = run_cli_process("plugins", "show", "SVD").stdout
    assert "batch (required):" in shown
    assert "alpha: 0.001\n" in shown
    misspelled = run_cli_process("plugins", "show", "combatt")
    assert misspelled.returncode == 2
    assert "nearest is 'combat'" in misspelled.stderr


@pytest.fixture
def table(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3))).add_prefix("original_glcm_F")
    table.assign(site=["A", "B"] * 6).to_csv(tmp_path / "table.csv", index=False)


def test_the_others_keep_working(tmp_path, table):
    (tmp_path / "good.yaml").write_text("correctors: [healthy, {use: combat, batch: site}]")
    (tmp_path / "clash.yaml").write_text("correctors: [twin, unresolved]")
    good = run_cli_process("fit", "table.csv", "-c", "good.yaml", "-o", "model.rhm")
    assert good.returncode == 0, good.stderr
    assert "usurper 1.0" in good.stderr
    clash = run_cli_process("fit", "table.csv", "-c", "clash.yaml", "-o", "model.rhm")
    assert clash.returncode == 2
    assert "twin_a 1.0" in clash.stderr
    assert "twin_b 1.0" in clash.stderr
    assert "NameError in the package unresolved 1.0: name 'Absent'" in clash.stderr


def test_an_exception_is_traced_to_its_package_and_line(tmp_path, table):
    (tmp_path / "config.yaml").write_text("correctors: [raising]")
    result = run_cli_process("fit", "table.csv", "-c", "config.yaml", "-o", "model.rhm")
    assert result.returncode == 2
    assert re.search(r"KeyError in the package raising 1.0 \(.*raising.py, line 7\): 'oops'", result.stderr)
    assert "Traceback" not in result.stderr


def test_an_extractor_of_the_wrong_shape_is_named(tmp_path):
    write_study(tmp_path / "study", patients=1)
    (tmp_path / "config.yaml").write_text("extractor: listing")
    result = run_cli_process("extract", "study", "-c", "config.yaml", "-o", "out.csv")
    assert result.returncode == 2
    assert "package wrong_shape 1.0 must return a mapping" in result.stderr
    assert "it gave [1.0, 2.0]" in result.stderr


def test_a_rerun_notices_that_a_plugin_was_edited(tmp_path):
    write_study(tmp_path / "study", patients=1)
    (tmp_path / "config.yaml").write_text("extractor: listing")
    source = (module := tmp_path / "site" / "wrong_shape.py").read_text()
    for value in (1, 200):
        module.write_text(source.replace("[1.0, 2.0]", f"dict(size={value})"))
        assert run_cli_process("extract", "study", "-c", "config.yaml", "-o", "out.csv").returncode == 0
        assert pd.read_csv("out.csv")["size"].tolist() == [value]


def test_options_may_default_to_lists_and_state_may_be_annotated():
    class Mine(Plugin):
        levels: list[float] = [0.5]  # noqa: RUF012
        shared: ClassVar[list[float]] = []
        offsets_: np.ndarray
        _scratch: dict

    Mine().levels.append(1)
    assert Mine().options() == options_schema(Mine)().model_dump() == {"levels": [0.5]}
    assert (Mine.shared, Mine.__doc__) == ([], None)


def test_a_pydantic_field_as_a_default_is_refused():
    with pytest.raises(TypeError, match=r"strength: Annotated\["):

        class Mine(Plugin):
            strength: float = Field(1.0, ge=0)
