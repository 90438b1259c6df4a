import importlib
import json
import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from radharm.runtime.parallel import collect_garbage_rarely, let_idle_threads_sleep
from tests.support import data_folder, modules_with, reset_loggers, run_cli_process

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis would also draw on the literals of the modules loaded so far, and so on the tests' order.
providers.is_local_module_file = lambda _: False
os.environ.setdefault("OMP_NUM_THREADS", "1")
# pytest-xdist already fills the cores. A call without `jobs` gets one worker, which later calls use again.
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
let_idle_threads_sleep()
collect_garbage_rarely()


def shared_folder(config):
    """A temporary folder that all workers of pytest-xdist see."""
    return Path(config.option.basetemp).parent if hasattr(config, "workerinput") else None


def pytest_collection(session):
    """Workers share out the compiling of kernels, which on a first run each would do in full."""
    if shared := shared_folder(session.config):
        for name in modules_with("\n@kernel("):
            with suppress(FileExistsError):
                (shared / name).touch(exist_ok=False)
                importlib.import_module(name)


@pytest.fixture(scope="session")
def data():
    """The folder of reference data."""
    return data_folder()


@pytest.fixture(scope="session")
def demo(pytestconfig, tmp_path_factory):
    """The folder of `radharm demo`, which held a user's file, and what it printed. All workers share it."""
    shared = shared_folder(pytestconfig) or tmp_path_factory.getbasetemp()
    folder, printed = shared / "radharm-demo", shared / "demo.json"
    with FileLock(shared / "demo.lock"):
        if not printed.exists():
            folder.mkdir(exist_ok=True)
            (folder / "notes.txt").write_text("mine")
            done = run_cli_process("demo", cwd=shared)
            assert done.returncode == 0, done.stderr
            printed.write_text(json.dumps({"stdout": done.stdout, "stderr": done.stderr}))
    return folder, SimpleNamespace(**json.loads(printed.read_text()))


@pytest.fixture(autouse=True)
def _loggers_restored():
    """A command that runs in the tests' process sets up logging, which must not outlast its test."""
    yield
    reset_loggers()
