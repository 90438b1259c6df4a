"""Each code of a finding has its words."""

from typing import get_args

import pytest

from radharm.evidence import finding as codes
from radharm.evidence.finding import Finding
from radharm.report.findings import WORDS, advice, headline, phrase, tone, why_it_lost

NUMBERS = {
    "batch": "site {A}",
    "outcome": ["days", "dead"],
    "before": {"mean": 0.9, "low": 0.8, "high": 1.0},
    "after": {"mean": 0.6, "low": 0.45, "high": 0.75},
    "moved_sd": 1.84,
    "shows_signal": True,
    "within_batches": True,
    "sites_left_out": False,
    "fall": 3.0,
    "batches": 2,
    "left_out": ["patients", "rois"],
    "better": "lrm",
}


def test_every_code_has_words():
    assert set(WORDS) == {code for kind in get_args(codes.Code) for code in get_args(kind)}
    assert all(map(phrase, get_args(codes.Objection)))


@pytest.mark.parametrize("code", WORDS)
def test_every_first_sentence_is_filled_and_keeps_the_users_braces(code):
    finding = Finding(code, "neutral", NUMBERS)
    for text in (headline(finding, "combat"), advice(finding, "combat"), why_it_lost(finding)):
        assert "{" not in text.replace("site {A}", "")
    assert (
        WORDS[code].detail or WORDS[code].phrase or headline(finding, "combat") or advice(finding, "combat")
    )


def test_a_harm_rules_out_the_table():
    finding = Finding("raises_scanner", "do_not_use", {"batch": "site", "removes_size": True})
    assert tone(finding) == "warning"
    assert headline(finding, "svd") == (
        "Do not use svd here, nor the table that it harmonized: it makes site easier to detect, and it "
        "removes a difference in size between the batches' ROIs."
    )


def test_the_numbers_are_worded():
    assert "from 0.90 to 0.60 (0.45 to 0.75)" in headline(Finding("lowered", "neutral", NUMBERS), "combat")
    assert "3.0-fold or more in each scored batch" in headline(
        Finding("error_falls", "good", NUMBERS), "nyul"
    )
    helps = advice(Finding("helps", "good", NUMBERS), "combat")
    assert "for survival within batches" in helps
    assert helps.endswith("moves by 1.8 SD.")
