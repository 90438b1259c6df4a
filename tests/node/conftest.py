import pytest

import radharm
from radharm.simulation import write_study
from tests.node.bench import Bench
from tests.node.support import SMALL, is_isolated, run_isolated
from tests.support import need_program


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with Bench(tmp_path, monkeypatch) as bench:
        yield bench


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """A folder with twelve simulated patients under study/, their raw.csv, and model.rhm fitted on it."""
    folder = tmp_path_factory.mktemp("cohort")
    write_study(folder / "study", patients=12, shape=SMALL)
    raw = radharm.extract(folder / "study", jobs=1)
    radharm.write_table(raw, folder / "raw.csv")
    config = {"exclude": ["*_shape_*"], "correctors": [{"use": "combat", "batch": ["acq_kernel"]}]}
    radharm.fit(raw, config).save(folder / "model.rhm")
    return folder


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test that takes the `isolated` fixture runs in namespaces of its own."""
    if "isolated" in pyfuncitem.fixturenames and not is_isolated():
        own_folder = f"--basetemp={pyfuncitem.funcargs['tmp_path'] / 'isolated'}"
        assert (
            run_isolated("-m", "pytest", "-q", "-p", "no:cacheprovider", own_folder, pyfuncitem.nodeid) == 0
        )
        return True
    return None


@pytest.fixture
def with_orthanc():
    """Skips before a process is started, whose own skip would count as a pass."""
    need_program("Orthanc")


@pytest.fixture
def isolated(tmp_path):
    """See `pytest_pyfunc_call`."""
