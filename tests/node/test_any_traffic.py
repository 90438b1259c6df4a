"""Seeded traffic of several patients. Whenever the node is at rest, it agrees with the command line."""

import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd
import pytest

import radharm
from radharm_daemon.commands.retry import retry
from radharm_daemon.intake.associations import Associations, Transfer
from radharm_daemon.work.retention import EXPIRED
from tests.node.studies import brighter, current_reports, extracted, of_patient, renamed, sibling_of, study
from tests.node.support import assert_same_rows, pacs, sr_output

DAY = 86400
FEW = {"featureClass": {"firstorder": ["Mean", "Entropy"]}}
SETTINGS = [
    {"extractor": {"params": FEW}},
    {"extractor": {"params": FEW | {"setting": {"normalize": True, "binWidth": 0.2}}}},
    {"extractor": {"params": FEW}, "rois": ["GTV"]},
    {},
]


@dataclass
class Person:
    """The latest version of each of a person's objects, and the positions of those that were ever sent."""

    objects: list
    ids: list
    sent: set = field(default_factory=set)


class Hospital:
    def __init__(self, bench, seed, model, port, reports):
        self.bench, self.random, self.model, self.port, self.reports = (
            bench,
            random.Random(seed),
            model,
            port,
            reports,
        )
        self.people = []
        for number in range(2):
            images, mask = study(number)
            self.people.append(Person([mask, *images, *sibling_of(images)], [mask.PatientID]))
        # An anonymiser has given a third person the first one's UIDs.
        mask, *images = self.people[0].objects[:9]
        self.people.append(
            Person(of_patient([mask, *(brighter(one, 7) for one in images)], "TWIN"), ["TWIN"])
        )
        self.settings = SETTINGS[0]
        self.restart()

    def deliver(self, person, positions, whole=True):
        positions = self.random.sample(sorted(positions), len(positions))
        transfer = Transfer(Associations(self.bench.spool))
        for position in positions:
            transfer.add_series(person.objects[position].SeriesInstanceUID)
            self.bench.store([person.objects[position]])
            if self.random.random() < 0.2:
                self.bench.run(self.random.choice([0.01, 0.5]))
        transfer.end(whole=whole)
        person.sent.update(positions)

    def some_of(self, person):
        return self.random.sample(range(len(person.objects)), self.random.randint(1, len(person.objects)))

    def send_some(self, person):
        self.deliver(person, self.some_of(person))

    def send_all(self, person):
        self.deliver(person, range(len(person.objects)))

    def abort_and_send_again(self, person):
        self.deliver(person, self.some_of(person), whole=False)
        self.bench.outwait()
        self.send_all(person)

    def edit_mask(self, person):
        person.objects[0] = renamed(person.objects[0], self.random.choice(["GTV", "GTV", "CTV", "PTV"]))
        contours = person.objects[0].ROIContourSequence[0].ContourSequence
        if len(contours) > 2:
            contours.pop()
        self.deliver(person, [0])

    def edit_images(self, person):
        positions = set(self.some_of(person)) - {0}
        for position in positions:
            person.objects[position] = brighter(person.objects[position])
        self.deliver(person, positions)

    def correct_id(self, person):
        person.ids.append(f"ID-{self.random.randrange(10**6):06}")
        person.objects = of_patient(person.objects, person.ids[-1])
        self.send_all(person)

    def restart(self, person=None):
        route = {"name": "ct", "outputs": [sr_output(self.port)]}
        if not self.settings:
            route["model"] = str(self.model)
        self.bench.start({"keep_images_days": 1}, routes=[route], **self.settings)
        Associations(self.bench.spool).recover()

    def change_config(self, person):
        self.settings = self.random.choice(SETTINGS)
        self.restart()

    def let_days_pass(self, person):
        self.bench.outwait()
        self.bench.clock.sleep(self.random.choice([2, 100]) * DAY)
        self.bench.run(1)

    def step(self):
        sending = [self.send_some, self.send_all, self.abort_and_send_again]
        editing = [self.edit_mask, self.edit_images, self.correct_id]
        action = self.random.choice(
            [*sending, *editing, self.restart, self.change_config, self.let_days_pass]
        )
        person = self.random.choice(self.people)
        print(action.__name__, person.ids[0])
        action(person)
        self.bench.run(self.random.choice([0, 0.01, 1]))

    def come_to_rest(self):
        """Do what the node asks of its administrator: redo what is outdated, and send what was deleted."""
        for _ in range(2):
            self.bench.outwait()
            retry(self.bench.config, outdated=True)
            self.bench.outwait()
            query = "SELECT patient_id FROM cases WHERE reason GLOB ?"
            asked_for = {row[0] for row in self.bench.database.execute(query, [EXPIRED + "*"])}
            for person in self.people:
                if person.ids[-1] in asked_for:
                    self.deliver(person, person.sent)
        self.bench.outwait()
        assert self.bench.status()["idle"]

    def expected(self):
        shutil.rmtree(self.bench.folder / "files", ignore_errors=True)
        latest = [person.objects[position] for person in self.people for position in person.sent]
        raw = pd.DataFrame()
        with suppress(radharm.InputError):  # nothing gives a row
            raw = extracted(self.bench.folder, latest, self.settings)
        if raw.empty:
            return raw
        # The command line takes its files for all there are. A node waits for the series that a mask names.
        raw = raw[~raw["notes"].fillna("").str.contains("frame of reference")]
        return raw if self.settings or raw.empty else radharm.apply(self.model, raw)

    def owner(self, patient_id):
        return next(number for number, person in enumerate(self.people) if patient_id in person.ids)

    def check(self):
        table, expected = self.bench.export(), self.expected()
        assert len(table) == len(expected)
        if len(table):
            assert_same_rows(table, expected)
        current = current_reports(self.reports)
        assert set(Counter(self.owner(report.PatientID) for report in current).values()) <= {1}
        results = self.bench.database.execute("SELECT uid, patient_id FROM results WHERE ended IS NULL")
        assert set(map(tuple, results)) <= {(report.SOPInstanceUID, report.PatientID) for report in current}
        outputs = [(row["patient_id"], str(row)) for row in table.to_dict("records")]
        outputs += [(report.PatientID, str(report)) for report in current]
        outputs += self.bench.database.execute("SELECT patient_id, reason FROM cases").fetchall()
        everyone = {one for person in self.people for one in person.ids}
        for patient_id, text in outputs:
            assert [other for other in everyone - {patient_id} if other in text] == []
            assert str(self.bench.folder) not in text


@pytest.mark.parametrize("seed", range(3))
def test_at_rest_the_node_agrees_with_the_command_line_and_the_pacs(bench, cohort, seed):
    with pacs() as (port, reports):
        hospital = Hospital(bench, seed, cohort / "model.rhm", port, reports)
        for _ in range(4):
            for _ in range(6):
                hospital.step()
            hospital.come_to_rest()
            hospital.check()
    assert reports
