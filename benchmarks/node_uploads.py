"""STOW-RS against Orthanc's DICOMweb plugin, and the node's memory as an upload grows.

Copies of `lung1`'s 134 CT slices go to both servers in turn, each under new UIDs: a series in one request,
from one sender and from four at once, and a request for each slice. Both sync each file to disk, and each has
finished all its work before the next push. The rate is the median of five pushes, up to the last answer.
Orthanc has by then indexed the instances, which the node does afterwards: "Until indexed" counts that time
too. Memory is the peak of the node's main process, which takes the uploads, during one request. All runs in a
network namespace with only loopback.

    python -m benchmarks.node_uploads [PUSHES]
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import httpx
import psutil

from benchmarks.node_speed import REPEATS, Copies
from benchmarks.support import print_table
from radharm_daemon.launch import LaunchedNode, launch
from radharm_daemon.state.spool import MEGABYTE, Spool
from tests.node.stow import MULTIPART, STUDIES, WRITABLE, client_of, dicomweb_plugin, multipart, stow
from tests.node.support import is_isolated, orthanc, run_isolated, write_config

SLICES = 134


def rate(client: httpx.Client, copies: Copies, senders: int, a_request: int) -> float:
    def bodies(images: Sequence[bytes]) -> list[bytes]:
        return [b"".join(multipart(images[at : at + a_request])) for at in range(0, SLICES, a_request)]

    def push(requests: Sequence[bytes]) -> None:
        for body in requests:
            assert client.post(STUDIES, content=body, headers=MULTIPART).status_code == 200

    pushes = [bodies(copies.study()[:-1]) for _ in range(senders)]
    os.sync()
    started = time.perf_counter()
    with ThreadPoolExecutor(senders) as threads:
        list(threads.map(push, pushes))
    return senders * SLICES / (time.perf_counter() - started)


def rates(node: LaunchedNode, client: httpx.Client, copies: Copies, pushes: int) -> Iterator[list[object]]:
    spool = Spool(node.config.parent / "state", 0)
    with orthanc(node.config.parent, **dicomweb_plugin()) as (_, peer):
        for senders, a_request in ((1, SLICES), (4, SLICES), (1, 1)):
            measured = []
            for _ in range(pushes):
                node.wait_until_idle()
                theirs, ours = (rate(server, copies, senders, a_request) for server in (peer, client))
                answered = time.perf_counter()
                node.wait_for(lambda: not spool.backlog())
                per_instance = (time.perf_counter() - answered) / (senders * SLICES)
                measured.append((theirs, ours, 1 / (1 / ours + per_instance)))
            theirs, *own = map(median, zip(*measured, strict=True))
            yield [senders, a_request, round(theirs), *(f"{one:.0f} ({one / theirs:.2f}x)" for one in own)]


def memory(node: LaunchedNode, client: httpx.Client, copies: Copies) -> Iterator[list[object]]:
    process, megabytes = psutil.Process(node.process.pid), sum(map(len, copies.study()[:-1])) / MEGABYTE
    for series in (1, 16):
        node.wait_until_idle()
        images, peak = (image for _ in range(series) for image in copies.study()[:-1]), 0
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(stow, client, images)
            while not answer.done():
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.01)
        assert answer.result().status_code == 200
        yield [round(series * megabytes), round(peak / MEGABYTE)]


def main(folder: Path, pushes: int) -> None:
    config, copies = write_config(folder, {"quiet_seconds": 0.5, **WRITABLE}), Copies(folder / "outgoing")
    with (
        (folder / "log").open("w") as log,
        launch(config, log) as node,
        client_of(node.address.url, node.token) as client,
    ):
        print_table(("Request, MB", "Peak memory, MB"), memory(node, client, copies))
        print()
        header = ("Senders", "Instances a request", "Orthanc, instances/s", "radharm", "Until indexed")
        print_table(header, rates(node, client, copies, pushes))


if __name__ == "__main__":
    if not is_isolated():
        sys.exit(run_isolated("-m", "benchmarks.node_uploads", *sys.argv[1:]))
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else REPEATS)
