"""A stored file of the wrong shape is refused with its place, and a sound one is read exactly."""

import json

import pytest
from harness import ROOT
from released_suites import SECOND

from evalsheet.errors import InputError
from evalsheet.store.baseline import parse_baseline, read_baseline, write_baseline
from evalsheet.store.cache import Store
from evalsheet.store.calibrations import read_calibrations, save_calibration
from evalsheet.store.recordings import parse_recordings
from evalsheet.store.results import parse_summary

SHOP = SECOND / "shop"


def spoilt(name, old, new):
    text = (SHOP / name).read_text(encoding="utf-8")
    assert old in text
    return text.replace(old, new, 1)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"replayed": false', '"replayed": "no"', "damaged: Expected `bool`.* at `replayed`"),
        ('"price": [1, 10]', '"price": [1, -10]', "at `costs.price"),
        ('"price": [1, 10]', '"price": [1, NaN]', "at `costs.price"),
        ('"id": "angry", ', "", "damaged: 'id' is missing"),
        ('"id": "city"', '"id": "angry"', "at case angry: it appears twice"),
        ('"status": "pass"', '"status": "pending"', "at case angry: .* at `status`"),
        ('"input": "Your site is slow.", ', "", "at case curt: 'input' is missing"),
        ('"points": 2', '"points": Infinity', "at case refund: .* at `points`"),
        ('"passes": 2', '"passes": 3', "at case angry: it has more passes than runs"),
        ('"passes": 2', '"passes": 1', "at case angry: .* too few passes"),
        ('"passes": 0, "runs": 2', '"passes": 0, "runs": 0', "at case curt: .* no runs"),
        ('"runs": 2', '"runs": 2, "record": {"passes": 6, "runs": 5}', "more passes than runs"),
        ('"labels": ["praise"]', '"labels": []', "at case happy: .* one for each check"),
        ('"old": {"status": "pass"', '"old": {"status": 1', r"at case hours: .*accepted\[0\].old"),
    ],
)
def test_a_damaged_baseline_is_refused_with_the_place_and_the_fix(old, new, words):
    with pytest.raises(InputError, match=f"{words}.*Restore it from git"):
        parse_baseline(spoilt("baseline.json", old, new))


@pytest.mark.parametrize("text", ["", "[]", "[" * 100_000], ids=["empty", "a list", "too deep"])
def test_a_file_that_is_no_object_is_damaged(text):
    for parse in (parse_baseline, parse_summary):
        with pytest.raises(InputError, match="damaged"):
            parse(text, "here")


@pytest.mark.parametrize("change", [{"score": float("nan")}, {"interval": [1]}, {"total": "3"}])
def test_a_damaged_summary_is_refused(change):
    summary = json.loads((SHOP / "results/summary.json").read_bytes())
    with pytest.raises(InputError, match="damaged"):
        parse_summary(json.dumps(summary | change), "results")


def test_a_summary_keeps_the_keys_of_a_later_release():
    text = json.dumps(json.loads((SHOP / "results/summary.json").read_bytes()) | {"later": 1})
    assert json.dumps(parse_summary(text, "results")) == text


@pytest.mark.parametrize(("old", "new"), [('"complete"', '"done"'), ("1024", '"1024"')])
def test_a_damaged_recording_is_refused_with_its_line(old, new):
    with pytest.raises(InputError, match="line 1 is not a recorded reply"):
        parse_recordings(spoilt("recorded.jsonl", old, new), "recorded.jsonl")


@pytest.mark.parametrize("suite", [ROOT, SHOP], ids=["starter", "shop"])
def test_a_baseline_is_written_back_as_it_was_read(suite, tmp_path):
    write_baseline(tmp_path, read_baseline(suite))
    old, new = ((folder / "baseline.json").read_bytes() for folder in (suite, tmp_path))
    assert new.splitlines()[2:] == old.splitlines()[2:]  # all but the format


def test_a_calibration_is_written_back_as_it_was_read(tmp_path):
    stored = (SHOP / "calibrations.json").read_bytes()
    (tmp_path / "calibrations.json").write_bytes(stored)
    save_calibration(tmp_path, json.loads(stored)["calibrations"][0])
    assert (tmp_path / "calibrations.json").read_bytes() == stored

    (tmp_path / "calibrations.json").write_text(spoilt("calibrations.json", '"n": 4', '"n": "4"'))
    with pytest.raises(InputError, match="is damaged"):
        read_calibrations(tmp_path)


def test_replies_that_an_earlier_release_rescued_are_taken_in(tmp_path):
    (tmp_path / "rescued-1.json").write_text('{"format": 1, "replies": {"key": "text"}}')
    (tmp_path / "rescued-2.json").write_text("{")
    store = Store(tmp_path / "cache.sqlite", pytest.fail)
    assert store.get_text("key") == "text"
    store.close()
    assert [path.name for path in tmp_path.glob("rescued-*")] == ["rescued-2.json"]
