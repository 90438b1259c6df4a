"""Running one function over many items: here, in local processes, or on a Dask cluster."""

import atexit
import gc
import importlib
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, TypeVar

from radharm.errors import InputError, RadharmError, import_extra
from radharm.runtime.progress import track
from radharm.runtime.system import THREAD_VARIABLES

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_FILES_WITHOUT_WORKERS = 1000

# So many files give at least this many tasks. The pool grows later if there are more.
_MOST_EARLY_WORKERS = 4
_TASKS_AHEAD_PER_WORKER = 16
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(THREAD_VARIABLES, "1"),
    # glibc would hand each case's arrays back to the kernel, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    # loky would take one large ROI for a leak, and restart the worker with a warning.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9",
}


def collect_garbage_rarely() -> None:
    """Keep Python's garbage collector from rescanning the many lasting objects of imports and headers."""
    # The first collection waits until more objects have been made than the imports make.
    gc.set_threshold(600_000)
    gc.callbacks.append(lambda phase, details: gc.set_threshold(50_000))
    atexit.register(gc.freeze)


def let_idle_threads_sleep() -> None:
    """Keep the threads of BLAS and OpenMP from spinning between tasks. Call it before NumPy is imported."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@dataclass(frozen=True)
class _Workers:
    """A pool of workers: how to give it a task, how many tasks to queue, and the error of a dead worker."""

    submit: Callable[..., Future[Any]]
    tasks_ahead: int
    crash: type[Exception]

    def has_crashed(self, future: Future[Any]) -> bool:
        """Whether a task has ended because its worker died."""
        return future.done() and isinstance(future.exception(), self.crash)


def _core_count() -> int:
    from multiprocessing import current_process

    from loky import cpu_count

    # The worker of a `multiprocessing.Pool` may start no processes.
    return 1 if current_process().daemon else cpu_count()


def _wait_for(future: Future[Any]) -> None:
    future.exception()


@contextmanager
def _processes(count: int) -> Iterator[_Workers]:
    from loky import get_reusable_executor

    def executor() -> Any:
        """The running pool, or a new one if a worker's death broke it."""
        return get_reusable_executor(
            max_workers=count, env=_WORKER_ENVIRONMENT, initializer=collect_garbage_rarely
        )

    def submit(*task: Any) -> Future[Any]:
        try:
            return executor().submit(*task)
        except BrokenExecutor:
            return executor().submit(*task)

    try:
        # A pool that changes its size first waits for the tasks that get its workers ready, and says so.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            executor()
        yield _Workers(submit, count * _TASKS_AHEAD_PER_WORKER, BrokenExecutor)
    except BaseException:
        executor().shutdown(kill_workers=True)
        raise


@contextmanager
def _warming_processes(count: int, warm_up: Callable[[], object]) -> Iterator[_Workers]:
    """Warm up one worker while the others work, and the rest while this process goes on alone.

    The first may have to compile what the rest then load.
    """
    with _processes(count) as workers:
        first = workers.submit(warm_up)
        yield workers
        _wait_for(first)
        for _ in range(count):
            workers.submit(warm_up)


class _OwnTask(Future[Any]):
    """A task that this process runs itself, at the moment when it is waited for."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        super().__init__()
        self._run = partial(function, *arguments)

    def exception(self, timeout: float | None = None) -> None:
        if not self.done():
            self.set_result(self._run())


def one_blas_thread() -> AbstractContextManager[object]:
    """Compute as a worker does: on one core, and with sums in the same order on any number of cores."""
    import scipy.linalg  # noqa: F401  # Only the libraries that are loaded can be limited to one thread.
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1)


@contextmanager
def _processes_with_this_one(count: int) -> Iterator[_Workers]:
    """Let this process, which has made its imports, take turns with one worker fewer."""
    with _processes(count - 1) as workers, one_blas_thread():
        turns = cycle([_OwnTask, *[workers.submit] * (count - 1)])
        yield replace(workers, submit=lambda *task: next(turns)(*task))


def start_workers_early(folders: Iterable[Path], jobs: int | None, module: str) -> None:
    """Start the workers that many files will need, so that they import `module` while this process does.

    Args:
        folders: The inputs. Nothing is started unless they hold over `MOST_FILES_WITHOUT_WORKERS` files.
        jobs: The number of processes, as in `run_tasks`.
        module: The name of the module whose functions the workers will run.
    """
    if (jobs is None or jobs > 1) and _hold_many_files(folders):
        start_workers(jobs, [module])


def start_workers(
    jobs: int | None, modules: list[str], join_in: bool = False, most: int = _MOST_EARLY_WORKERS
) -> None:
    """Start the workers of a later `run_tasks` with these options, and have them import `modules`."""
    count = min(jobs or _core_count(), most)
    if count < 2:
        return
    if join_in:
        count -= 1
    with _processes(count) as workers:
        for _ in range(count):
            workers.submit(_import, modules)


def _hold_many_files(folders: Iterable[Path]) -> bool:
    count = 0
    for folder in folders:
        for _, _, names in os.walk(folder):
            count += len(names)
            if count > MOST_FILES_WITHOUT_WORKERS:
                return True
    return False


def _import(modules: Iterable[str]) -> None:
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # loky collects garbage after a worker's first task, and would scan all that was imported.


@contextmanager
def _cluster(address: str) -> Iterator[_Workers]:
    distributed = import_extra("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        # Workers of a batch system may still be queued, so the count at the start is only a floor.
        tasks_ahead = max(sum(client.nthreads().values()), 64) * _TASKS_AHEAD_PER_WORKER
        yield _Workers(client.get_executor(pure=False).submit, tasks_ahead, distributed.KilledWorker)


def _in_order(
    function: Callable[[Item], Result],
    items: list[Item],
    on_crash: Callable[[Item], Result] | None,
    prepare: Callable[[], object] | None,
    pool: AbstractContextManager[_Workers],
) -> Iterator[Result]:
    with pool as workers:
        if prepare and items:
            workers.submit(prepare).result()
        waiting = iter(items)
        running: deque[tuple[Item, Future[Result]]] = deque()
        while True:
            # A local crash breaks every running task. Those are rerun one by one before any new one starts.
            if not (running and workers.has_crashed(running[0][1])):
                for item in islice(waiting, workers.tasks_ahead - len(running)):
                    running.append((item, workers.submit(function, item)))
            if not running:
                return
            item, future = running.popleft()
            _wait_for(future)
            if workers.has_crashed(future):
                for _, other in running:
                    _wait_for(other)
                future = workers.submit(function, item)
                _wait_for(future)
            if not workers.has_crashed(future):
                yield future.result()
            elif on_crash:
                yield on_crash(item)
            else:
                raise RadharmError("A worker process crashed or ran out of memory. Try fewer jobs (-j).")


def run_tasks(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    jobs: int | None = None,
    scheduler: str | None = None,
    description: str = "",
    on_crash: Callable[[Item], Result] | None = None,
    prepare: Callable[[], object] | None = None,
    warm_up: Callable[[], object] | None = None,
    join_in: bool = False,
) -> Iterator[Result]:
    """Run a function on each item, in this process, in several, or on a Dask cluster.

    Args:
        function: What to run. Workers must be able to unpickle it.
        items: Its arguments.
        jobs: The number of processes. By default, one for each core.
        scheduler: The address of a Dask scheduler to run on instead.
        description: The progress bar's label. Without one, there is no bar.
        on_crash: Gives the result for an item that kills its worker, and does so again when run alone.
        prepare: Runs once before the first item, in a process where items will run.
        warm_up: The `prepare` of a later call, for local workers to run ahead of time. Its errors are
            left for that call to raise.
        join_in: Count this process among the `jobs`. That spares a worker's imports, but a crash ends it.
            The first item runs here.

    Returns:
        The results, in the items' order.
    """
    items = list(items)
    if jobs is not None and jobs < 1:
        raise InputError(f"The number of jobs must be at least 1, not {jobs}.")
    if join_in and jobs is None:
        jobs = _core_count()
    results: Iterator[Result]
    if scheduler:
        results = _in_order(function, items, on_crash, prepare, _cluster(scheduler))
    elif jobs == 1 or len(items) < 2:
        if prepare and items:
            prepare()
        results = map(function, items)
    else:
        count = min(jobs or _core_count(), len(items))
        pool = _warming_processes(count, warm_up) if warm_up else _processes(count)
        if join_in:
            pool = _processes_with_this_one(count)
        results = _in_order(function, items, on_crash, prepare, pool)
    return track(results, description, len(items)) if description else results
