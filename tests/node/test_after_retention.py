"""What an administrator can still do with a result whose images have been deleted."""

from radharm_daemon.commands.dismiss import dismiss
from radharm_daemon.commands.retry import retry
from radharm_daemon.work.retention import DAY
from tests.node.studies import current_reports
from tests.node.support import model_route, pacs, patients, sr_output

RETENTION = {"keep_images_days": 1}


def measure_and_delete(bench, **keys):
    bench.start(RETENTION, **keys).receive(patients(0))
    bench.clock.sleep(2 * DAY)
    bench.run(1)
    assert bench.stored_files() == []


def test_a_new_report_is_sent_when_the_images_come_again(bench, cohort):
    with pacs() as (port, reports):
        route = model_route(cohort) | {"outputs": [sr_output(port)]}
        measure_and_delete(bench, routes=[route | {"model": None}])
        bench.start(RETENTION, routes=[route]).run(1)
        retry(bench.config, outdated=True)
        bench.run(3)
        assert bench.status()["attention"][0]["next_step"].startswith("Send the images and masks again")
        bench.receive(patients(0))
    assert (len(reports), current_reports(reports)) == (2, reports[1:])
    assert bench.status()["attention"] == []


def test_going_back_to_the_earlier_settings_makes_a_case_done_again(bench):
    measure_and_delete(bench)
    for keys, state in (({"rois": ["GTV"]}, "waiting"), ({}, "done")):
        bench.start(RETENTION, **keys).run(1)
        assert retry(bench.config, outdated=True).cases == 1
        bench.run(2)
        assert bench.status()["cases"][state] == 1


def test_a_dismissal_can_be_taken_back(bench):
    measure_and_delete(bench)
    before = bench.export()
    (case,) = bench.database.execute("SELECT case_id FROM results").fetchone()
    dismiss(bench.config, [case])
    assert bench.export().empty
    dismiss(bench.config, [case], undo=True)
    bench.run(2)
    assert bench.export().equals(before)
    assert bench.status()["cases"]["done"] == 1
