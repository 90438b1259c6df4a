import pytest

from radharm.plugin import registry
from tests.images.support import Halve, Level


@pytest.fixture(autouse=True)
def _plugins(monkeypatch):
    offers = registry.offers("corrector")
    for plugin in (Level, Halve):
        monkeypatch.setitem(offers.items, plugin.name, plugin)
        monkeypatch.setitem(offers.packages, plugin.name, registry.Package("tests", "1"))
    yield
    registry.lookup.cache_clear()
