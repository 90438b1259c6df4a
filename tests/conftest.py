import logging
import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support import data_folder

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


@pytest.fixture(scope="session")
def data():
    """The folder of reference data."""
    return data_folder()


@pytest.fixture(autouse=True)
def _loggers_restored():
    """A command that runs in the tests' process sets up logging, which must not outlast its test."""
    yield
    for name in ("radharm", "radharm_plugins"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)
