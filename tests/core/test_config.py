import pytest

from radharm import InputError, load_config


def load(tmp_path, text):
    (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(tmp_path / "config.yaml")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 10))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rois: [a]\ncorectors: []", r"line 2: corectors: unknown key.*'correctors'"),
        (
            "correctors:\n  - use: combat\n    bacth: [site]",
            r"line 3: correctors.bacth \(combat\): unknown key.*'batch'",
        ),
        ("correctors:\n  - use: combta", r"line 2: .*No corrector named 'combta'.*'combat'"),
        ("correctors:\n  - use: combat", r"line 2: .*'batch' is required"),
        ("correctors:\n  - batch: site", r"line 2: .*'use'"),
        ("node:\n  dicom:\n    port: high", r"line 3: node.dicom.port: .*'high'"),
        ("rois: [a]\nrois: [b]", r"line 2: 'rois' is already set on line 1"),
        ("rois: [*GTV]", r"line 1: .*quotes"),
        ("node:\n\tstate: x", r"line 2: .*tabs"),
        ("- a", "key: value"),
        ("setting: {binWidth: 25}", "pyradiomics parameter file.*--params"),
        ("rois: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("rois: [Läsion]".encode("cp1252"), "UTF-8"),
        ("rois: " + "[" * 5000, "limit"),
        ("rois: &loop [*loop]", "limit"),
        (BOMB, "limit"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_errors_name_the_file_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"config\.yaml.*{message}"):
        load(tmp_path, text)


def test_labels_stay_as_typed(tmp_path):
    config = load(tmp_path, "\ufeffrois: [007, NO, 2024-01-31, 12:30, 1_2, 5]\r\n")
    assert config.rois == ["007", "NO", "2024-01-31", "12:30", "1_2", "5"]


def test_short_forms(tmp_path):
    config = load(tmp_path, "rois: GTV*\nexclude:\ncorrectors: {use: ComBat, batch: site, parametric: no}")
    assert config.rois == ["GTV*"]
    assert config.correctors[0].use == "combat"
    assert config.correctors[0].options == {"batch": ["site"], "parametric": False}


def test_paths_are_relative_to_the_file(tmp_path):
    config = load(tmp_path, "join: [{table: a.csv}]\nnode: {watch: [inbox]}")
    assert config.join[0].table == tmp_path / "a.csv"
    assert config.node.watch == [tmp_path / "inbox"]
    assert config.node.state.parent == tmp_path


def test_yaml_round_trip(tmp_path):
    config = load(
        tmp_path,
        "rois: ['007', '1e3']\njoin: {table: a.csv, key_pattern: '^.{7}'}\n"
        "correctors: {use: combat, batch: site}",
    )
    assert load(tmp_path, config.to_yaml()).model_dump(mode="json") == config.model_dump(mode="json")


def test_json_may_be_indented_with_tabs(tmp_path):
    (path := tmp_path / "config.json").write_text('{\n\t"rois": [\n\t\t"GTV"\n\t]\n}')
    assert load_config(path).rois == ["GTV"]
