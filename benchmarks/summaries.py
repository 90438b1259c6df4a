"""A fit from 200 summaries of 1,200 features, with age and sex as covariates."""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import radharm
from benchmarks.support import command, print_table

CONFIG = "correctors: [{use: combat, batch: site, covariates: [age, sex]}]"
FEATURES = [f"original_glcm_F{number}" for number in range(1200)]


def write_summary(site: int, rows: int) -> Path:
    rng, path = np.random.default_rng(site), Path(f"site{site}.json")
    values = rng.normal(rng.normal(size=len(FEATURES)), size=(rows, len(FEATURES)))
    others = {"site": f"S{site}", "age": rng.uniform(20, 80, rows), "sex": np.resize(["F", "M"], rows)}
    radharm.summarize(pd.DataFrame(values, columns=FEATURES).assign(**others), "config.yaml").save(path)
    return path


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("config.yaml").write_text(CONFIG)
        rows: list[list[object]] = [
            [f"A summary of {count:,} rows, kB", write_summary(0, count).stat().st_size // 1000]
            for count in (50, 5000)
        ]
        files = [write_summary(site, 50) for site in range(200)]
        seconds, _ = min(command("fit", *files, "-c", "config.yaml", "-o", "model.rhm") for _ in range(3))
    print_table(["Measure", "radharm"], [*rows, ["`radharm fit` on 200 summaries, seconds", seconds]])


if __name__ == "__main__":
    main()
