"""Every example in a docstring, run in an empty folder."""

import doctest
import importlib

import pytest

from tests.support import REPOSITORY


def modules_with_examples():
    for root in ("core", "plugins", "daemon"):
        for path in sorted((REPOSITORY / root).rglob("*.py")):
            if ">>>" in path.read_text(encoding="utf-8"):
                parts = path.relative_to(REPOSITORY / root).with_suffix("").parts
                yield ".".join(parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(importlib.import_module(name), optionflags=flags, verbose=False)
    assert attempted
    assert not failed
