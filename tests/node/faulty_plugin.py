"""An extractor and an output that misbehave, the first as the ROI is named, until the file `cured` exists."""

import threading
from pathlib import Path

import psutil

from radharm import Extractor, Output, hookimpl


class Faulty(Extractor):
    name = "faulty"

    cured: Path

    def is_local(self, modality):
        return True

    def extract(self, scan, roi):
        if not self.cured.exists():
            if roi.name == "crash":
                psutil.Process().kill()
            _ballast = b"x" * (700 * 2**20 if roi.name == "swell" else 0)
            if roi.name in ("hang", "swell"):
                threading.Event().wait()
        return {"size": roi.voxel_count}


class FaultyOutput(Output):
    name = "faulty"

    cured: Path

    def deliver(self, result):
        if not self.cured.exists():
            raise KeyError("no such bucket")


@hookimpl
def radharm_outputs():
    return [FaultyOutput]


@hookimpl
def radharm_extractors():
    return [Faulty]
