"""ComBat, fit plus transform, against neuroHarmonize, neuroCombat and combaters.

Each package runs in its own environment and process on the same simulated table of 1,200 features in six
batches, with all the threads that it cares to use. A time is the best of five runs, or of as many as start
within six seconds. Every peer's result must agree with radharm's. neuroHarmonize has no non-parametric mode,
and neuroCombat's is slow enough to be run only with `--all`.

Peak memory counts the table itself, and what tracemalloc sees on top of it. One row is timed as a DataFrame
that was read from CSV.
"""

import io
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd

import radharm
from benchmarks.support import best_of, peer_python, print_table

PEERS = {
    "neuroHarmonize": ["neuroHarmonize==2.5.2", "neuroCombat==0.2.12"],
    "neuroCombat": ["neuroCombat==0.2.12", "numpy<2", "pandas<3"],
    "combaters": ["combaters==0.1.0", "pandas"],
}
CASES = [(2_000, "parametric"), (20_000, "parametric"), (500, "nonparametric")]
FEATURES, BATCHES = 1_200, 6


def simulate(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    batch = rng.integers(0, BATCHES, rows)
    shift, scale = rng.normal(0, 0.5, (BATCHES, FEATURES)), rng.uniform(0.7, 1.4, (BATCHES, FEATURES))
    return rng.normal(size=(rows, FEATURES)) * scale[batch] + shift[batch], batch


def timings(folder: Path) -> Iterator[list[object]]:
    interpreters = {"radharm": Path(sys.executable)} | {
        name: peer_python(name, PEERS[name]) for name in PEERS
    }
    worker, source, result = (
        Path(__file__).with_name("combat_worker.py"),
        folder / "in.npz",
        folder / "out.npz",
    )
    for rows, mode in CASES:
        values, batch = simulate(rows)
        np.savez(source, values=values, batch=batch)
        skipped = (
            [] if mode == "parametric" else ["neuroHarmonize", "neuroCombat"][: 2 - ("--all" in sys.argv)]
        )
        seconds, samples = {}, []
        for name in (name for name in interpreters if name not in skipped):
            subprocess.run([interpreters[name], "-P", worker, name, source, mode, result], check=True)
            with np.load(result) as saved:
                seconds[name] = float(saved["seconds"])
                samples.append(saved["sample"])
            np.testing.assert_allclose(samples[-1], samples[0], atol=1e-3, err_msg=name)
        fastest = min(seconds[name] for name in seconds if name in PEERS)
        cells = [seconds.get(name, "not run") for name in interpreters]
        yield [f"{rows:,} x {FEATURES:,}, {mode}", *cells, f"{fastest / seconds['radharm']:.1f}x"]


def footprint() -> Iterator[list[object]]:
    values, batch = simulate(20_000)
    names = [f"original_glcm_F{number}" for number in range(FEATURES)]
    table = pd.concat(
        [pd.DataFrame({"site": batch.astype(str)}), pd.DataFrame(values, columns=names)], axis=1
    )
    model = radharm.fit(table[:2_000], {"correctors": [{"use": "combat", "batch": "site"}]})
    # Two rows take turns, so that no call finds its column names already looked up.
    rows = cycle([pd.read_csv(io.StringIO(table[at : at + 1].to_csv(index=False))) for at in range(2)])
    yield [
        "One row through `transform`, ms",
        1000 * best_of(lambda: model.steps[0].transform(next(rows)), 200),
    ]
    yield ["One row through `Model.apply`, ms", 1000 * best_of(lambda: model.apply(next(rows)), 200)]
    tracemalloc.start()
    model.steps[0].fit_transform(table)
    yield [
        "Peak memory at 20,000 rows, in table sizes",
        1 + tracemalloc.get_traced_memory()[1] / values.nbytes,
    ]
    tracemalloc.stop()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Seconds", "radharm", *PEERS, "Fastest peer over radharm"], timings(Path(folder)))
    print()
    print_table(["Measure", "radharm"], footprint())


if __name__ == "__main__":
    main()
