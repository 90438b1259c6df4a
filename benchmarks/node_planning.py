"""What an image costs a node's engine when a slow sender adds it to a series of a given size.

A series of tiny CT slices is stored at once with its mask, which lists none of them. Then 200 more slices
come, each after a pause of 0.3 s or 2 s on a simulated clock. The figure is the CPU time for those, with
storing, reading and planning, and with the engine's idle turns in the pauses. Nothing is extracted.

    python -m benchmarks.node_planning
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from benchmarks.support import print_table
from tests.node.bench import Bench, encoded
from tests.node.studies import study, with_stale_references

SIZES = (100, 1000, 4000)
PAUSES = (0.3, 2.0)
SLOW_IMAGES = 200


def slices(count: int) -> list[bytes]:
    image = study()[0][0]
    uid, encodings = image.SOPInstanceUID, []
    for number in range(count):
        image.SOPInstanceUID = f"{uid}.{number}"
        image.ImagePositionPatient[2] = 3.0 * number
        encodings.append(encoded(image))
    return encodings


def milliseconds_per_image(size: int) -> Iterator[float]:
    images = slices(size + SLOW_IMAGES * len(PAUSES))
    with (
        tempfile.TemporaryDirectory() as folder,
        pytest.MonkeyPatch.context() as patch,
        Bench(Path(folder), patch) as bench,
    ):
        bench.start().store([with_stale_references(study()[1]), *images[:size]])
        bench.run(1)
        for number, pause in enumerate(PAUSES):
            started = time.process_time()
            first = size + number * SLOW_IMAGES
            for image in images[first : first + SLOW_IMAGES]:
                bench.store([image])
                bench.run(pause)
            yield (time.process_time() - started) * 1000 / SLOW_IMAGES
        assert not bench.workers.done, "a case started while its images were coming"


if __name__ == "__main__":
    header = ["Slices at first", *(f"CPU ms an image, {pause:g} s apart" for pause in PAUSES)]
    print_table(header, ([size, *milliseconds_per_image(size)] for size in SIZES))
