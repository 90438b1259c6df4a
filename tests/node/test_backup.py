"""A backup is taken while the node works, and restored as the manual says."""

import shutil
import subprocess
import sys

import pytest

import radharm
from radharm_daemon.commands import backup as backups
from radharm_daemon.commands.backup import backup
from radharm_daemon.intake.associations import Associations, Transfer, Unfinished
from radharm_daemon.state import backup_draft
from tests.node.support import patients
from tests.support import assert_private, need_program, run_cli

KEYS = {"features": ["*_Mean"]}
MEAN = "original_firstorder_Mean"


def restore(bench, archive, node=None):
    bench.close()
    shutil.rmtree(bench.state)
    bench.state.mkdir(mode=0o700)
    subprocess.run([need_program("tar"), "-xf", archive, "-C", bench.state], check=True)
    assert bench.status()["node"] is None
    bench.start(node, **KEYS)
    bench.run(3)
    bench.outwait()


def before(monkeypatch, name, action):
    """Let the node do something just before a step of the backup."""
    step = getattr(backups, name)
    monkeypatch.setattr(backups, name, lambda *given: (action(), step(*given))[1])


@pytest.mark.parametrize("name", ["state.tar", "state.tar.gz"])
def test_work_at_every_stage_is_finished_after_a_restore(bench, tmp_path, name):
    done, running, waiting, unread = (patients(number) for number in range(4))
    bench.start(**KEYS).receive([*done, *waiting[:-1]])
    bench.workers.held = True
    bench.receive(running)
    bench.store([*unread, waiting[-1]])
    assert backup(bench.config, tmp_path / name) == 36
    assert_private(tmp_path / name)
    assert list(bench.spool.partial.iterdir()) == []
    bench.workers.held = False
    bench.run(5)
    expected = dict(bench.export()[["patient_id", MEAN]].to_numpy())
    restore(bench, tmp_path / name)
    assert dict(bench.export(history=True)[["patient_id", MEAN]].to_numpy()) == expected
    assert (len(expected), bench.status()["attention"]) == (4, [])


def test_a_result_that_is_made_again_after_a_restore_keeps_its_uid(bench, tmp_path):
    def uids():
        return [row["uid"] for row in bench.database.execute("SELECT uid FROM results")]

    bench.start(**KEYS).store(patients(0))
    backup(bench.config, tmp_path / "state.tar")
    bench.receive(patients(1))
    sent = uids()
    restore(bench, tmp_path / "state.tar")
    bench.receive(patients(1))
    assert (uids(), len(set(sent))) == (sent, 2)


def test_retention_takes_nothing_from_a_backup_under_way(bench, tmp_path, monkeypatch):
    node = {"keep_images_days": 1e-6}
    bench.start(node, **KEYS).store(patients(0))
    bench.workers.held = True
    bench.run(3)

    def finish_and_delete():
        bench.workers.held = False
        bench.outwait()
        bench.outwait()
        assert bench.stored_files() == []

    before(monkeypatch, "_write_archive", finish_and_delete)
    backup(bench.config, tmp_path / "state.tar")
    expected = bench.export()[MEAN].tolist()
    restore(bench, tmp_path / "state.tar")
    assert (bench.export()[MEAN].tolist(), len(bench.stored_files())) == (expected, 9)


def test_what_is_deleted_or_arrives_before_the_lock_is_left_out_or_taken(bench, tmp_path, monkeypatch):
    bench.start({"keep_images_days": 1}, **KEYS).receive(patients(0))
    add = backups._Links.add

    def add_then_work(links, source):
        monkeypatch.setattr(backups._Links, "add", add)
        found = add(links, source)
        bench.clock.sleep(2 * 86400)
        bench.receive(patients(1))
        return found

    monkeypatch.setattr(backups._Links, "add", add_then_work)
    assert backup(bench.config, tmp_path / "state.tar") == 9
    kept = sorted(bench.stored_files())
    restore(bench, tmp_path / "state.tar")
    assert (sorted(bench.stored_files()), len(bench.export())) == (kept, 2)


def test_the_command_says_what_it_wrote(bench, tmp_path):
    bench.start(**KEYS).store(patients(0))
    done = run_cli("backup", "-c", tmp_path / "node.yaml", "-o", tmp_path / "new" / "state.tar")
    assert "the database and 9 DICOM objects" in done.stdout
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["state.tar"]


def test_a_transfer_that_was_open_is_restored_as_broken_off(bench, tmp_path):
    bench.start(**KEYS)
    Transfer(Associations(bench.spool)).add_series("1.2.3")
    backup(bench.config, tmp_path / "state.tar")
    restore(bench, tmp_path / "state.tar")
    associations = Associations(bench.spool)
    associations.recover()
    assert associations.unfinished() == {"1.2.3": Unfinished.BROKEN}


def test_a_backup_that_fails_leaves_the_earlier_one(bench, tmp_path, monkeypatch):
    bench.start(**KEYS).store(patients(0))
    (tmp_path / "state.tar").write_text("earlier")
    before(monkeypatch, "_write_archive", bench.spool.prepare)
    with pytest.raises(radharm.InputError, match=r"state\.tar: the backup .* failed"):
        backup(bench.config, tmp_path / "state.tar")
    assert (tmp_path / "state.tar").read_text() == "earlier"


KILLED_AT_THE_LAST_STEP = """
import os, pathlib, sys
from radharm_daemon.commands import backup
backup.replace_file = lambda *_: os._exit(9)
backup.backup(sys.argv[1], pathlib.Path(sys.argv[2]))
"""


@pytest.mark.parametrize("by", ["the running node", "a restart", "the next backup"])
def test_what_a_killed_backup_leaves_is_in_sight_and_then_removed(bench, tmp_path, by):
    bench.start(**KEYS).receive(patients(0))
    folder = tmp_path / "backups"
    command = [sys.executable, "-c", KILLED_AT_THE_LAST_STEP, tmp_path / "node.yaml", folder / "monday.tar"]
    assert subprocess.run(command, check=False).returncode == 9
    assert [path.name for path in folder.iterdir()] == ["monday.tar.unfinished"]
    assert_private(folder / "monday.tar.unfinished")
    if by == "the next backup":
        backup(bench.config, tmp_path / "tuesday.tar")
    else:
        (bench.start(**KEYS) if by == "a restart" else bench).run(1)
    assert (list(folder.iterdir()), list(bench.spool.partial.iterdir())) == ([], [])


def test_a_backup_under_way_keeps_a_second_out(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(backup_draft, "LOCK_SECONDS", 0)
    with backup_draft.BackupDraft(bench.start(**KEYS).state).writing(tmp_path / "first.tar") as first:
        with pytest.raises(radharm.InputError, match="Another backup"):
            backup(bench.config, tmp_path / "second.tar")
        assert first.exists()


@pytest.mark.parametrize(("name", "message"), [("state/a.tar", "inside the state"), ("a.zip", "tar archive")])
def test_a_wrong_place_or_name_is_refused(bench, tmp_path, name, message):
    with pytest.raises(radharm.InputError, match=message):
        backup(bench.start(**KEYS).config, tmp_path / name)
