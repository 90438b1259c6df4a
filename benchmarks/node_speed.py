"""Durable receiving against Orthanc, and the time from a study's last instance to its harmonized result.

DCMTK's `storescu` sends copies of `lung1`'s 134 CT slices, each copy under new UIDs, from one sender and
from four at once. Orthanc syncs each file to disk, and it and the senders run with TCP_NODELAY=1. Both
servers are fed in turn, and each has finished all its work before the next push; the rate is the median
of five pushes, senders' start-up included. "While extracting" repeats the node's push with its worker
kept busy on `lung1`'s lungs with wavelet filters. The latency runs from the last instance's arrival
until the harmonized result of `GTV-1` can be read. All runs in a network namespace with only loopback.

    python -m benchmarks.node_speed
"""

import io
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from pydicom import dcmread

import radharm
from benchmarks.support import data_folder, print_table
from radharm_daemon.launch import LaunchedNode, launch
from radharm_daemon.monitor.overview import status
from radharm_daemon.state.database import open_database
from tests.node.support import is_isolated, orthanc, run_isolated, send, storescu, write_config

REPEATS = 5
UID_ROOT = b"1.3.6.1.4.1.32722.99.99."
HEAVY = {"imageType": {"Original": {}, "Wavelet": {}}, "setting": {"binWidth": 25}}


class Copies:
    """`lung1` under new UIDs each time, made by replacing digits of the root that all its UIDs share."""

    def __init__(self, folder: Path) -> None:
        files = [path for path in sorted((data_folder() / "lung1").rglob("*")) if path.is_file()]
        by_modality = sorted(files, key=lambda path: dcmread(path, stop_before_pixels=True).Modality)
        *self._images, self._mask = (path.read_bytes() for path in by_modality)
        self._folder, self._count = folder, 10_000

    def study(self) -> list[bytes]:
        """The images, then the mask."""
        self._count += 1
        root = UID_ROOT.replace(b"32722", b"%d" % self._count)
        return [content.replace(UID_ROOT, root) for content in (*self._images, self._mask)]

    def folders(self, count: int) -> list[Path]:
        shutil.rmtree(self._folder, ignore_errors=True)
        folders = [self._folder / str(number) for number in range(count)]
        for folder in folders:
            folder.mkdir(parents=True)
            for number, content in enumerate(self.study()[:-1]):
                (folder / f"{number}.dcm").write_bytes(content)
        os.sync()
        return folders


def rate(port: int, called: str, folders: Sequence[Path]) -> float:
    started = time.perf_counter()
    senders = [storescu(port, folder, called=called) for folder in folders]
    assert not any(sender.wait() for sender in senders)
    return sum(len(list(folder.iterdir())) for folder in folders) / (time.perf_counter() - started)


def rate_while_extracting(node: LaunchedNode, copies: Copies, senders: int) -> float:
    folders = copies.folders(senders)
    if not status(node.config)["cases"]["running"]:
        send(
            node.address.port, [dcmread(io.BytesIO(content)) for content in copies.study()], ae_title="HEAVY"
        )
        node.wait_for(lambda: status(node.config)["cases"]["running"])
    found = rate(node.address.port, "RADHARM", folders)
    return found if status(node.config)["cases"]["running"] else rate_while_extracting(node, copies, senders)


def latency(node: LaunchedNode, copies: Copies, mask_first: bool) -> float:
    *images, mask = (dcmread(io.BytesIO(content)) for content in copies.study())
    count = "SELECT count(*) FROM results WHERE status = 'ok' AND model_id IS NOT NULL"
    with open_database(node.config.parent / "state") as database:
        before = database.execute(count).fetchone()[0]
        assert send(node.address.port, [mask, *images] if mask_first else [*images, mask])
        node.wait_for(lambda: database.execute(count).fetchone()[0] > before)
        return time.time() - database.execute("SELECT max(arrived) FROM series").fetchone()[0]


def latencies(node: LaunchedNode, copies: Copies) -> Iterator[list[object]]:
    latency(node, copies, mask_first=False)  # the worker may still be starting
    for last, mask_first in (("the mask", False), ("a slice", True)):
        seconds = [latency(node, copies, mask_first) for _ in range(REPEATS)]
        yield [last, median(seconds), max(seconds)]


def fit_model(path: Path) -> None:
    """ComBat on noisy copies of the patient's own row: its numbers do not matter here, only its cost."""
    row = radharm.extract(data_folder() / "lung1", rois="GTV-1", jobs=1)
    table = pd.concat([row] * 20, ignore_index=True)
    features = table.filter(like="original_").columns
    table[features] *= np.random.default_rng(0).normal(1, 0.1, (20, len(features)))
    table.loc[10:, "acq_kernel"] = "B70f"
    radharm.fit(table, {"correctors": [{"use": "combat", "batch": ["acq_kernel"]}]}).save(path)


def rates(node: LaunchedNode, folder: Path, copies: Copies) -> Iterator[list[object]]:
    with orthanc(folder) as (orthanc_port, _):
        for senders in (1, 4):
            ours, theirs = [], []
            for _ in range(REPEATS):
                node.wait_until_idle()
                theirs.append(rate(orthanc_port, "ORTHANC", copies.folders(senders)))
                ours.append(rate(node.address.port, "RADHARM", copies.folders(senders)))
            busy = median(rate_while_extracting(node, copies, senders) for _ in range(REPEATS))
            idle, peer = median(ours), median(theirs)
            yield [
                senders,
                round(peer),
                round(idle),
                f"{idle / peer:.1f}x",
                f"{busy:.0f} ({busy / idle:.0%})",
            ]


def main(folder: Path) -> None:
    fit_model(folder / "lung.rhm")
    routes = [
        {"name": "lung", "sender": "SCANNER", "rois": ["GTV-1"], "model": "lung.rhm"},
        {"name": "heavy", "sender": "HEAVY", "rois": ["Lung*"], "extractor": {"params": HEAVY}},
    ]
    config, copies = write_config(folder, {"quiet_seconds": 0.5}, routes=routes), Copies(folder / "outgoing")
    with (folder / "log").open("w") as log, launch(config, log) as node:
        assert node.address
        print_table(
            ("Last instance", "Seconds to the harmonized result, median", "Slowest"), latencies(node, copies)
        )
        print()
        header = ("Senders", "Orthanc, instances/s", "radharm", "Ratio", "radharm while extracting")
        print_table(header, rates(node, folder, copies))


if __name__ == "__main__":
    if not is_isolated():
        sys.exit(run_isolated("-m", "benchmarks.node_speed"))
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
