"""CPU time and memory of building a Structured Report and sending it, in a fresh process as a node does."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from benchmarks.support import print_table
from radharm.data.columns import feature_columns
from radharm.plugin.output import Result


def deliver(result: Result, port: int) -> tuple[float, int]:
    """The CPU seconds of one delivery, its imports included, and the peak MB of the whole process."""
    started = time.process_time()
    from radharm_daemon.outputs.sr.output import DicomSr

    DicomSr(host="127.0.0.1", port=port, ae_title="PACS").deliver(result)
    peak_kb = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return time.process_time() - started, int(peak_kb) // 1024


def measure(folder: Path, rois: int) -> tuple[int, float, int]:
    """Report 107 raw and 107 harmonized values for each ROI of a series of 200 slices."""
    from pynetdicom import AE, AllStoragePresentationContexts, evt

    import radharm
    from radharm.simulation import Patient

    files = Patient(shape=(200, 32, 32)).write(folder)
    table = radharm.extract(folder, jobs=1).iloc[[0] * rois].reset_index(drop=True)
    features = feature_columns(table.columns)
    table["roi_name"] = [f"ROI {number}" for number in range(rois)]
    table[features] *= np.random.default_rng(0).uniform(0.5, 2, (rois, len(features)))
    result = Result("2.25.1", datetime.now(UTC), "ct", table, table, features, files, "model", features)
    pacs = AE("PACS")
    pacs.supported_contexts = AllStoragePresentationContexts
    server = pacs.start_server(("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_C_STORE, lambda _: 0)])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return rois, *process.submit(deliver, result, server.server_address[1]).result()
    finally:
        server.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = (measure(Path(scratch, str(rois)), rois) for rois in (1, 100, 1000))
        print_table(("ROIs", "CPU s", "Peak MB"), rows)
