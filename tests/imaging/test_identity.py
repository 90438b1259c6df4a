import pandas as pd
import pytest

import radharm
from radharm.config import load_config
from radharm.data.columns import feature_columns
from radharm.io.cases import index
from radharm.io.tables import load_table
from tests.imaging import build


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
@pytest.mark.parametrize(
    ("written", "shown"), [("20200131", "2020-01-31"), ("2020.01.31", "2020-01-31"), ("00000000", None)]
)
def test_rows_have_the_study_s_date_and_the_series_description(tmp_path, written, shown):
    images = build.series(StudyDate=written, SeriesDescription="Thorax 2.5")
    build.save(tmp_path, images, build.rtstruct(images))
    (row,) = radharm.extract(tmp_path, jobs=1).to_dict("records")
    assert (row["study_date"], row["series_description"]) == (shown, "Thorax 2.5")


def test_they_do_not_change_which_case_it_is(tmp_path):
    images = build.series()
    mask = build.rtstruct(images)
    build.save(tmp_path / "before", images, mask)
    for image in images:
        image.StudyDate, image.SeriesDescription = "20210101", "renamed"
    build.save(tmp_path / "after", images, mask)
    assert index(tmp_path / "before").cases[0].key == index(tmp_path / "after").cases[0].key


def test_they_are_never_features():
    names = ["study_date", "series_description", "T2_series_description", "volume"]
    assert feature_columns(names, ["*"]) == ["volume"]


def test_a_joined_table_s_own_date_replaces_the_header_s(tmp_path):
    (tmp_path / "clinical.csv").write_text("patient_id,study_date\nP1,31/01/2020\n")
    table = pd.DataFrame({"patient_id": ["P1"], "study_date": ["2020-01-31"]})
    config = load_config({"join": [{"table": str(tmp_path / "clinical.csv")}]})
    assert load_table(table, config)["study_date"].tolist() == ["31/01/2020"]
