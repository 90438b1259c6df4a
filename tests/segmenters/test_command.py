"""The `command` segmenter, with a real program."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import radharm
from radharm_plugins.segmenters.command import Command
from tests.node.support import eventually
from tests.segmenters.phantoms import cylinder

PROGRAM = Path(__file__).with_name("program.py")
SCAN = cylinder()


def command(*more, **options):
    return Command(run=[sys.executable, str(PROGRAM), "{image}", "{mask}", *map(str, more)], **options)


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture(autouse=True)
def _no_file_is_left(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("mode", "labels", "names"),
    [
        ("labels", {5: "bone", 9: "spleen"}, ["bone"]),
        ("folder", None, ["air", "bone"]),
        ("named", None, ["label_2", "bone"]),
    ],
)
def test_a_label_map_or_a_folder_gives_the_programs_voxels(mode, labels, names):
    rois = list(command(mode, labels=labels).segment(SCAN, []))
    assert [roi.name for roi in rois] == names
    assert np.array_equal(rois[-1].full_mask(SCAN.grid), SCAN.read() > 600)


@pytest.mark.parametrize(
    ("output", "labels", "names"),
    [("{mask_folder}", None, ["both", "bone"]), ("{mask}", {5: "rib"}, ["rib"])],
)
def test_a_program_with_the_folders_and_file_names_of_nnunet(output, labels, names):
    run = [sys.executable, str(PROGRAM), "{image_folder}", output, "nnunet"]
    rois = list(Command(run=run, labels=labels).segment(SCAN, []))
    assert [roi.name for roi in rois] == names
    assert np.array_equal(rois[-1].full_mask(SCAN.grid), SCAN.read() > 600)


@pytest.mark.parametrize(
    ("mode", "reason"),
    [
        ("fail", "exit status 1: no weights for image.nii.gz"),
        ("crash", "crashed" if os.name == "posix" else "exit status 9"),
        ("nothing", "wrote no mask"),
        ("grid", "another grid than the scan: 32 x 32 x 16"),
    ],
)
def test_a_fault_is_the_cases_reason(mode, reason):
    with pytest.raises(radharm.CaseError, match=reason):
        list(command(mode).segment(SCAN, []))


def test_the_time_limit_ends_the_program_and_its_children(tmp_path):
    with pytest.raises(radharm.CaseError, match="stopped after 3 s"):
        list(command("hang", tmp_path / "pids", timeout_seconds=3).segment(SCAN, []))
    *pids, _ = (tmp_path / "pids").read_text().split(maxsplit=2)
    eventually(lambda: all(map(has_ended, pids)), 20)


@pytest.mark.skipif(not psutil.POSIX, reason="Windows has no process groups to end")
def test_the_program_and_its_files_go_when_radharm_is_killed(tmp_path):
    run = command("hang", tmp_path / "pids").run
    code = f"""
import numpy, radharm
from radharm_plugins.segmenters.command import Command
list(Command(run={run!r}).segment(radharm.Scan.from_array(numpy.zeros((2, 2, 2))), []))
"""
    with subprocess.Popen([sys.executable, "-c", code]) as worker:
        eventually(lambda: (tmp_path / "pids").exists() and len(psutil.Process(worker.pid).children()) == 2)
        worker.kill()
    *pids, image = (tmp_path / "pids").read_text().split(maxsplit=2)
    eventually(lambda: all(map(has_ended, pids)) and not Path(image).parent.exists(), 20)


@pytest.mark.parametrize(
    ("run", "message"),
    [("seg {image} {mask}", "as a list"), ("[seg, {image}, {mask}]", "in quotes"), ("[seg, x]", "needs")],
)
def test_a_shell_line_or_a_lost_placeholder_is_refused(tmp_path, run, message):
    (tmp_path / "c.yaml").write_text(f"segmenters:\n  - use: command\n    run: {run}\n")
    with pytest.raises(radharm.InputError, match=message):
        radharm.load_config(tmp_path / "c.yaml")
