"""Every example in a docstring, run in an empty folder."""

import doctest
import importlib

import pytest

from tests.support import modules_with


@pytest.mark.parametrize("name", list(modules_with(">>>")))
def test_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(importlib.import_module(name), optionflags=flags, verbose=False)
    assert attempted
    assert not failed
