"""CPU time of the node's receiver against pynetdicom's own chunked receiving, with DCMTK's storescu sending.

Both write each object to a file as it comes, and sync the file and its folder before they answer.
"""

import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from statistics import median
from typing import Any

from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE, _config, evt

from benchmarks.support import print_table
from radharm.runtime.system import sync_file, sync_folder
from radharm.simulation import Patient
from radharm_daemon.config import Dicom
from radharm_daemon.intake.cstore.receiver import MAX_PDU_BYTES, Receiver
from radharm_daemon.state.spool import Spool

SLICES, REPEATS = 20, 5


def own_server(spool: Spool) -> Any:
    receiver = Receiver(Dicom(port=0), spool, lambda _: None)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    return receiver


def stock_server(spool: Spool) -> Any:
    def store(event: Any) -> int:
        with event.dataset_path.open("rb") as file:
            sync_file(file.fileno())
        os.link(event.dataset_path, spool.incoming / event.dataset_path.name)
        sync_folder(spool.incoming)
        return 0

    _config.STORE_RECV_CHUNKED_DATASET = True
    entity = AE()
    entity.maximum_pdu_size = MAX_PDU_BYTES
    entity.add_supported_context(CTImageStorage, ExplicitVRLittleEndian)
    return entity.start_server(("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_C_STORE, store)])


def cpu_ms_an_image(server: Any, files: list[Path]) -> float:
    command = ["storescu", "-R", "--repeat", str(REPEATS), "127.0.0.1", str(server.server_address[1])]
    started = time.process_time()
    subprocess.run([*command, *files], env={**os.environ, "TCP_NODELAY": "1"}, check=True)
    return (time.process_time() - started) * 1000 / (len(files) * REPEATS)


def measure(folder: Path, side: int) -> tuple[str, float, float, float]:
    files = Patient(shape=(SLICES, side, side)).write(folder / "images")[:-1]
    spool = Spool(folder, 0)
    spool.prepare()
    servers = [stock_server(spool), own_server(spool)]
    rounds = [[cpu_ms_an_image(server, files) for server in servers] for _ in range(3)]
    for server in servers:
        server.shutdown()
    stock, own = map(median, zip(*rounds, strict=True))
    return f"{side} x {side}", stock, own, stock / own


if __name__ == "__main__":
    _config.LOG_HANDLER_LEVEL = "none"
    with tempfile.TemporaryDirectory() as scratch:
        rows = (measure(Path(scratch, str(side)), side) for side in (256, 512))
        print_table(("Slices", "pynetdicom, CPU ms an image", "radharm", "Ratio"), rows)
