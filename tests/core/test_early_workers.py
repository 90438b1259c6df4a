"""Workers start before the imports only if the input is large enough to need them."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from radharm.runtime import parallel


@pytest.mark.parametrize(
    ("files", "jobs", "started"), [(4, 2, 2), (4, 64, 4), (3, 2, 0), (4, 1, 0), (4, 0, 0)]
)
def test_workers_start_early_for_many_files(tmp_path, monkeypatch, files, jobs, started):
    for number in range(files):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "slice.dcm").touch()
    tasks = []
    workers = SimpleNamespace(submit=lambda function, modules: tasks.extend(modules))
    monkeypatch.setattr(parallel, "MOST_FILES_WITHOUT_WORKERS", 3)
    monkeypatch.setattr(parallel, "_processes", lambda count: nullcontext(workers))
    parallel.start_workers_early([tmp_path / "missing", tmp_path], jobs, "json")
    assert tasks == ["json"] * started
