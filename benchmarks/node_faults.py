"""Kill a node at random moments while four senders push, and count what is lost or doubled.

Two senders use C-STORE, and two STOW-RS with up to four instances in a request.
Each life of `radharm serve` ends with SIGKILL: two in three while it receives and reads, the third once its
worker has begun to store results. In some lives the receiver or the worker is killed first. The senders
never repeat an instance that was acknowledged, so a loss cannot be hidden. At the end every acknowledged
instance must be in the state folder with the content that was sent, and every patient must have one result
that has ever been stored, equal to `radharm extract` on the same files.

    python -m benchmarks.node_faults [KILLS]
"""

import itertools
import random
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import httpx
import psutil
from pydicom import Dataset, dcmread
from pydicom.uid import CTImageStorage, RTStructureSetStorage

import radharm
from benchmarks.support import print_table
from radharm_daemon.launch import LaunchedNode, launch
from radharm_daemon.monitor.overview import status
from radharm_daemon.outputs.export import export
from radharm_daemon.state.folder import RunningNode
from tests.node.stow import WRITABLE, client_of, stow
from tests.node.support import associate, patients, write_config

PAUSE_SECONDS = 0.05


@dataclass
class Run:
    kills: int
    acknowledged: int
    uploaded: int
    patients: int
    lost: int
    doubled: int
    wrong: int


class Sender:
    """Pushes one patient after another, each in a random order, and goes on where it was cut off."""

    def __init__(self, numbers: "itertools.count[int]", seed: int) -> None:
        self._numbers, self._random = numbers, random.Random(seed)
        self._unsent: list[Dataset] = []
        self.acknowledged: list[Dataset] = []

    def _next(self, most: int) -> list[Dataset]:
        if not self._unsent:
            self._unsent = patients(next(self._numbers))
            self._random.shuffle(self._unsent)
        return self._unsent[:most]

    def _acknowledge(self, count: int) -> None:
        self.acknowledged += self._unsent[:count]
        del self._unsent[:count]
        time.sleep(self._random.uniform(0, 2 * PAUSE_SECONDS * count))

    def push(self, node: RunningNode, token: str, endless: bool) -> None:
        assoc = associate(node.port, [CTImageStorage, RTStructureSetStorage])
        assoc.dimse_timeout = 10
        with suppress(RuntimeError):  # the association has ended
            while assoc.is_established and (self._unsent or endless):
                if assoc.send_c_store(*self._next(1)).get("Status") != 0:
                    break
                self._acknowledge(1)
        assoc.abort()


class Uploader(Sender):
    """Does the same by STOW-RS."""

    def push(self, node: RunningNode, token: str, endless: bool) -> None:
        with suppress(httpx.TransportError), client_of(node.url, token) as client:
            while self._unsent or endless:
                batch = self._next(self._random.randint(1, 4))
                if stow(client, batch).status_code != 200:
                    break
                self._acknowledge(len(batch))


def _start(senders: list[Sender], node: LaunchedNode, endless: bool) -> list[threading.Thread]:
    arguments = (node.address, node.token, endless)
    threads = [threading.Thread(target=sender.push, args=arguments) for sender in senders]
    for thread in threads:
        thread.start()
    return threads


def _live_and_die(node: LaunchedNode, senders: list[Sender], chance: random.Random, working: bool) -> None:
    assert node.address
    if working:
        done = status(node.config)["cases"]["done"]
        node.wait_for(lambda: (now := status(node.config))["cases"]["done"] > done or now["idle"])
    threads = _start(senders, node, endless=True)
    time.sleep(chance.uniform(0.2, 1))
    if chance.random() < 0.25:
        children = psutil.Process(node.process.pid).children()
        chance.choice([child for child in children if "resource_tracker" not in str(child.cmdline())]).kill()
        time.sleep(chance.uniform(0, 0.5))
    node.process.kill()
    node.process.wait()
    for thread in threads:
        thread.join()


def _check(folder: Path, config: Path, senders: list[Sender], kills: int) -> Run:
    sent = [dataset for sender in senders for dataset in sender.acknowledged]
    uploaded = sum(len(sender.acknowledged) for sender in senders if isinstance(sender, Uploader))
    stored = {
        dataset.SOPInstanceUID: dataset for dataset in map(dcmread, folder.glob("state/images/*/*.dcm"))
    }
    lost = sum(stored.get(dataset.SOPInstanceUID) != dataset for dataset in sent)
    (folder / "sent").mkdir()
    for dataset in sent:
        dataset.save_as(folder / "sent" / dataset.SOPInstanceUID, enforce_file_format=True)
    expected = radharm.extract(folder / "sent", jobs=1).set_index("patient_id").filter(like="original_")
    results = export(config, history=True)
    current = results[results["ended"].isna()].drop_duplicates("patient_id").set_index("patient_id")
    wrong = (current.reindex(index=expected.index, columns=expected.columns) != expected).any(axis=1).sum()
    doubled = results["patient_id"].duplicated().sum()
    return Run(kills, len(sent), uploaded, len(expected), lost, int(doubled), int(wrong))


def fault_run(folder: Path, kills: int, seed: int) -> Run:
    config = write_config(folder, {"attempts": kills + 1, **WRITABLE})
    chance, numbers = random.Random(seed), itertools.count()
    senders = [kind(numbers, seed + position) for position, kind in enumerate([Sender, Uploader] * 2)]
    with (folder / "log").open("w") as log:
        for life in range(kills):
            with launch(config, log) as node:
                _live_and_die(node, senders, chance, working=life % 3 == 2)
        with launch(config, log) as node:
            for thread in _start(senders, node, endless=False):
                thread.join()
            node.wait_until_idle()
    return _check(folder, config, senders, kills)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run = fault_run(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 200, seed=0)
    header = (
        "Kills",
        "Instances acknowledged",
        "By STOW-RS",
        "Patients",
        "Instances lost",
        "Results doubled",
        "Wrong or missing",
    )
    print_table(header, [astuple(run)])
    sys.exit(bool(run.lost or run.doubled or run.wrong))
