"""An option means what its role says, whatever its name."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pytest
import SimpleITK as sitk

import radharm
from radharm.options.roles import option_roles
from radharm.plugin import registry
from radharm.testing import check_plugin, example_table
from radharm.toolkit import BatchOption, MaskLabelOption, Names, Role
from radharm_plugins.correctors.combat import ComBat


class Chunked(radharm.Corrector):
    name = "chunked"

    batch: int = 64

    def learn(self, values, rows):
        pass

    def correct(self, values, rows):
        return values


class Renamed(Chunked):
    name = "renamed"

    sites: BatchOption
    keep: Annotated[Names, Role.COVARIATES] | None = ("age",)


class Volume(radharm.Extractor):
    name = "volume"

    label: str = "tumour"
    region: MaskLabelOption = None

    def extract(self, scan, roi):
        return {"voxels": float(roi.mask.sum())}


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    for plugin in (Chunked, Renamed, Volume):
        offers = registry.offers(plugin.kind)
        monkeypatch.setitem(offers.items, plugin.name, plugin)
        monkeypatch.setitem(offers.packages, plugin.name, registry.Package("tests", "1"))
    yield
    registry.lookup.cache_clear()


def test_a_number_named_batch_is_no_batch():
    check_plugin(Chunked())
    model = radharm.fit(example_table(), {"correctors": [{"use": "chunked", "batch": 32}]})
    assert set(model.apply(example_table())["status"]) == {"ok"}
    assert Chunked.options_for(["site"]) == {}


def test_compare_fills_options_by_their_roles():
    assert Renamed.options_for(["site"], ["sex"]) == {"sites": ["site"], "keep": ["sex"]}


def test_a_step_gives_the_columns_of_a_role_with_its_defaults():
    sites = ["site", {"column": "thickness", "edges": [3]}]
    (step,) = radharm.load_config({"correctors": [{"use": "renamed", "sites": sites}]}).correctors
    assert step.role_columns(Role.BATCH, Role.COVARIATES) == ["site", "thickness", "age"]
    assert step.role_values(Role.BATCH) == sites


def test_a_redeclared_option_keeps_its_role():
    class Narrower(Renamed):
        sites: Sequence[str] = ("site",)

    assert Narrower().role_columns(Role.BATCH) == ["site"]


def test_a_correctors_text_options_named_like_a_role_need_no_declaration():
    class Undeclared(radharm.Corrector):
        predictors: list[str]
        subject: str | None = None

    assert Undeclared.options_for(["site"], [], "patient") == {"predictors": ["site"], "subject": "patient"}

    class Mail(radharm.Output):
        subject: str

    assert option_roles(Mail) == {}


@pytest.mark.parametrize(("options", "voxels"), [({}, [16, 32]), ({"region": 2}, [32])])
def test_only_the_declared_option_chooses_a_masks_label(tmp_path, options, voxels):
    mask = np.zeros((4, 4, 4), np.uint8)
    mask[0], mask[2:] = 1, 2
    sitk.WriteImage(sitk.GetImageFromArray(mask), tmp_path / "mask.nrrd")
    sitk.WriteImage(sitk.GetImageFromArray(np.arange(64.0).reshape(4, 4, 4)), tmp_path / "image.nrrd")
    (tmp_path / "cases.csv").write_text("image,mask\nimage.nrrd,mask.nrrd\n")
    table = radharm.extract(
        tmp_path / "cases.csv", config={"extractor": {"use": "volume", **options}}, jobs=1
    )
    assert table["voxels"].tolist() == voxels


def test_help_shows_inherited_options_and_the_required_ones_first():
    assert "Args:\n    batch (required): " in ComBat.__doc__
    for name in ComBat(batch="site").options():
        assert ComBat.__doc__.count(f"\n    {name}") >= 1
