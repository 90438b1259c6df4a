import os
import time

import pytest

from radharm import RadharmError
from radharm.runtime.parallel import run_tasks


def dying_at(*fatal):
    return lambda number: os._exit(9) if number in fatal else number * number


def test_results_keep_their_order():
    assert list(run_tasks(dying_at(), range(100), jobs=2)) == [number**2 for number in range(100)]


def test_a_crash_costs_only_its_own_item():
    results = run_tasks(dying_at(3, 4, 50), range(60), jobs=2, on_crash=lambda number: -number)
    assert list(results) == [-number if number in (3, 4, 50) else number**2 for number in range(60)]


def test_a_crash_without_a_handler_is_a_clear_error():
    with pytest.raises(RadharmError, match="crashed"):
        list(run_tasks(dying_at(1), range(3), jobs=2))


def test_one_worker_warms_up_alone_before_the_others(tmp_path):
    def warm_up():
        first = not (tmp_path / "compiled").exists()
        with (tmp_path / "log").open("a") as log:
            log.write("compiles " if first else "loads ")
        time.sleep(0.1)
        (tmp_path / "compiled").touch()

    assert list(run_tasks(dying_at(), range(4), jobs=2, warm_up=warm_up)) == [0, 1, 4, 9]
    assert (tmp_path / "log").read_text().split().count("compiles") == 1


@pytest.mark.parametrize("warm_up", [lambda: 1 / 0, lambda: os._exit(9)])
def test_a_failed_warm_up_costs_no_item(warm_up):
    assert list(run_tasks(dying_at(), range(4), jobs=2, warm_up=warm_up)) == [0, 1, 4, 9]
    assert list(run_tasks(dying_at(), range(4), jobs=2)) == [0, 1, 4, 9]


@pytest.mark.filterwarnings("error")
def test_the_pool_grows_in_silence_while_workers_get_ready():
    list(run_tasks(dying_at(), range(2), jobs=3, warm_up=lambda: time.sleep(0.2)))
    assert list(run_tasks(dying_at(), range(3), jobs=3)) == [0, 1, 4]


def test_this_process_can_take_its_turns():
    results = list(run_tasks(lambda number: (number, os.getpid()), range(7), jobs=2, join_in=True))
    assert [number for number, _ in results] == list(range(7))
    assert [process == os.getpid() for _, process in results] == [True, False] * 3 + [True]


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_is_raised_whichever_process_has_the_turn(failing):
    with pytest.raises(ZeroDivisionError):
        list(run_tasks(lambda number: 1 / (number - failing), range(4), jobs=2, join_in=True))
