"""What the benchmarks share: timing, peers' environments and the printed table."""

import hashlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from platformdirs import user_cache_path

_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def data_folder() -> Path:
    if "RADHARM_DATA" not in os.environ:
        sys.exit("Set RADHARM_DATA to the folder of reference data.")
    return Path(os.environ["RADHARM_DATA"])


def best_of(function: Callable[[], object], repeats: int = 5, warm_up: bool = True) -> float:
    """The shortest wall time of `repeats` calls, in seconds."""
    if warm_up:
        function()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def command(*arguments: object) -> tuple[float, int]:
    """The seconds of one `radharm` process from start to exit, and the peak MB of its largest process."""
    words = [sys.executable, "-m", "radharm", *map(str, arguments)]
    # A new process inherits its parent's peak memory, so a small process starts the command.
    measured = subprocess.run([sys.executable, "-c", _MEASURE, *words], capture_output=True)
    if measured.returncode:
        raise SystemExit(f"Failed: {' '.join(words)}")
    seconds, kilobytes = measured.stdout.split()
    return float(seconds), int(kilobytes) // 1024


def command_cpu(*arguments: object) -> float:
    """The CPU seconds of one `radharm` process, with those of its threads and workers."""
    before = os.times()
    command(*arguments)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def peer_python(name: str, requirements: Sequence[str], python: str = sys.executable) -> Path:
    """The interpreter of a peer's own environment, which is made with `python` on first use."""
    digest = hashlib.sha256(" ".join(requirements).encode()).hexdigest()[:8]
    folder = user_cache_path("radharm-benchmarks") / f"{name}-{digest}"
    interpreter = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", *requirements], check=True)
        (folder / "ready").touch()
    return interpreter


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, row by row as `rows` yields them."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
