"""The metrics against scikit-learn and brute force, how they move, and `--min-metric`."""

import itertools
import json
import random
from statistics import mean

import pytest
from harness import HEADER

from evalsheet.core import snapshots
from evalsheet.core.metrics import metrics_of
from evalsheet.core.records import Check
from evalsheet.core.stats import Counts

FIELDS = "id,input,expected,assertion_type,field,expected_2,assertion_type_2,field_2,fake_reply"


def test_label_figures_equal_those_of_scikit_learn(suite):
    from sklearn import metrics

    rng, rows = random.Random(1), []
    labels = {"topic": ["Billing", "other", "confusion", "A-", "never"], "tone": ["1", "2", "3"]}
    truth, said = ({field: [] for field in labels} for _ in range(2))
    for n in range(300):
        row, reply = [n, "q"], {}
        for field, names in labels.items():
            truth[field].append(right := rng.choice(names))
            given = rng.choice([right, right, rng.choice(names), "no idea", f"{names[0]}?", None])
            said[field].append(given if given in names and given != "never" else "none")
            if given not in (None, "never"):
                reply[field] = rng.choice(["{}", "**{}**", "{}."]).format(given.upper())
            row += [right, "label", field]
        rows.append([*row, json.dumps(reply)])
    suite.sheet(*rows, header=FIELDS)
    printed = suite("run").out
    summary = json.loads(suite.read("results/summary.json"))
    for field, names in labels.items():
        both, rules = (truth[field], said[field]), {"labels": names, "zero_division": 0}
        figures = metrics.precision_recall_fscore_support(*both, **rules)
        matrix = metrics.confusion_matrix(*both, labels=[*names, "none"])
        columns = [*names, "(other)" if "other" in names else "other"]
        for name, row, *theirs in zip(names, matrix, *figures, strict=False):
            ours = summary["labels"][field][name]
            assert ours["confusion"] == dict(zip(columns, row, strict=True))
            ours = [ours[key] for key in ("precision", "recall", "f1", "n")]
            assert ours == pytest.approx(theirs, abs=1e-6)
        for name, theirs in {
            "macro_f1": metrics.f1_score(*both, average="macro", **rules),
            "accuracy": metrics.accuracy_score(*both),
        }.items():
            wanted = {"mean": pytest.approx(theirs, abs=1e-6), "n": 300}
            assert summary["metrics"][f"{name}:{field}"] == wanted
    assert "lowest F1: never 0.000" in printed
    suite("regress", "--update")
    verdict = suite("regress", "--json").json
    assert verdict["baseline_metrics"] == summary["metrics"]
    assert '"metrics": {}' in suite.read("baseline.json")  # totals would conflict in every merge


def test_the_estimators_equal_brute_force():
    rng, test = random.Random(2), snapshots.Test("", (Check("exact_match", "x"),))
    for runs in (2, 5, 8):
        cases = [[rng.random() < p / 10 for _ in range(runs)] for p in range(11)]
        entries = [snapshots.Entry(test, "fail", Counts(sum(case), runs)) for case in cases]
        wanted = {
            f"pass{sign}{k}": mean(mean(map(rule, itertools.combinations(c, k))) for c in cases)
            for sign, rule in (("^", all), ("@", any))
            for k in {*range(1, min(runs, 5) + 1), runs}
        }
        found = metrics_of([*entries, snapshots.Entry(test, "error", Counts(0, runs))])
        assert {name: m["mean"] for name, m in found.items()} == pytest.approx(wanted, abs=1e-6)


def test_repeats_and_a_bar_that_a_branch_cannot_lower(suite, server):
    replies = itertools.cycle(["yes", "no", "yes"])
    server.answer = lambda seen: next(replies)
    suite.sheet("a,q,yes,exact_match")
    suite.write("evalsheet.toml", 'min_metric = {"pass^2" = 0.5}')
    printed = suite("run", *server.flags(), "--repeat", 3, "--workers", 1).out
    assert "pass^3 0.000" in printed and "pass@3 1.000" in printed and "pass^2" not in printed
    suite("regress", "--update", "--min-metric", "pass@2=1")
    suite.commit()
    suite.write("evalsheet.toml", 'min_metric = ["pass^2=0.3"]')
    suite("regress")
    assert "pass^2 is 0.333333, under" in suite("regress", "--against", "main", code=1).out
    assert "no metric pass^4" in suite("regress", "--min-metric", "pass^4=0", code=2).err
    assert "from 0 to 1" in suite("regress", "--min-metric", "pass^2=80", code=2).err


def test_a_metric_does_not_rise_because_worse_replies_skip_the_judge(suite, server):
    suite.write(
        "assertions.py",
        "from evalsheet import check\n"
        "check('kind', paid=True, metric=True)(lambda ctx: ctx.judge(ctx.expected)[0] > 3)\n",
    )
    server.answer = lambda seen: f"Score: {1 if 'rude' in seen.prompt else 5}"
    header = HEADER + ",expected_2,assertion_type_2"
    rows = ["a,q,ok,contains,,ok dear,Is kind,kind", "b,r,ok,contains,,ok rude,Is kind,kind"]
    suite.sheet(*rows, header=header)
    judge = ["--judge", "chat:judge", "--judge-base-url", server.flags()[-1]]
    suite.accept(*judge)
    suite.edit("tests.csv", "ok rude", "rude")
    moved = "kind 1.000 (n = 1)   was 0.500 (n = 2), +0.000 on the 1 case in both"
    assert moved in suite("run", *judge).out
    bar = ["regress", "--json", "--min-metric", "kind=0.9", "--policy", "score"]
    verdict = suite(*bar, code=1).json
    assert verdict["metric_changes"]["kind"] == {"before": 1, "after": 1, "change": 0, "cases": 1}
    assert "--all-checks" in verdict["reasons"][0]
    assert suite("run", *judge, "--all-checks", "--json").json["metrics"]["kind"]["mean"] == 0.5
    assert suite(*bar, code=1).json["reasons"] == ["kind is 0.5, under --min-metric kind=0.9"]


def test_the_report_draws_the_matrix_and_a_label_stays_text(suite):
    suite.sheet("a,q,<i>x,label,,y", "b,q,y,label,,y", "c,q,y,label,,dunno")
    suite("run")
    suite("report")
    page = (
        suite.read("results/report.html").partition('id="confusion"')[2].partition("</section>")[0]
    )
    assert "&lt;i&gt;x" in page and "<i>" not in page
    assert (page.count("cell hit"), page.count("cell miss")) == (1, 2)


def test_each_key_of_a_golden_object_has_an_accuracy(suite):
    golden = '{"total": 5, "tags": [1, 2]}'
    rows = [
        ["a", "q", golden, "json", "", "", "", "", golden],
        ["b", "q", golden, "json", "", "", "", "", '{"total": 5, "tags": [2, 1]}'],
        ["c", "q", golden, "json_unordered", "", "", "", "", '{"total": 6, "tags": [2, 1]}'],
        ["d", "q", '{"total": 5}', "json", "", "", "", "", "sorry"],
        ["e", "q", '{"id": 1, "n": 2}', "json", "to", "", "", "", '{"to": {"id": 1}}'],
        ["f", "q", '{"secret": 1}', "not_json", "", "", "", "", "{}"],
    ]
    suite.sheet(*rows, header=FIELDS)
    metrics = suite("run", "--json").json["metrics"]
    assert {name.removeprefix("accuracy:"): (m["mean"], m["n"]) for name, m in metrics.items()} == {
        "total": (0.5, 4),
        "tags": (0.666667, 3),
        "to": (0, 1),
        "to.id": (1, 1),
        "to.n": (0, 1),
    }
    suite("regress", "--update")
    assert '"metrics": {}' in suite.read("baseline.json")
    verdict = suite("regress", "--json", "--min-metric", "accuracy:total=0.6", code=1).json
    assert verdict["baseline_metrics"] == metrics and "total is 0.5" in verdict["reasons"][0]

    # An earlier release kept no keys, and its passes alone must not count as a perfect score.
    suite.write("baseline.json", suite.read("baseline.json").replace("wrong_keys", "unknown"))
    assert list(suite("regress", "--json").json["baseline_metrics"]) == ["accuracy:to"]
    suite("regress", "--update")
    assert suite("regress", "--json").json["baseline_metrics"] == metrics


def test_the_terminal_shows_the_worst_of_many_fields(suite):
    golden = {f"k{n:02}": n for n in range(30)}
    reply = json.dumps({"data": golden | {"k29": 0}})
    suite.sheet(["a", "q", json.dumps(golden), "json", "", reply])
    printed = suite("run", "--answer", "data").out
    assert printed.count("accuracy:") == 8 and "accuracy:k29 0.000" in printed
    assert "and 22 more fields at 1.000 or above" in printed


@pytest.mark.parametrize("field", ["", "Kind"])
def test_a_bar_on_one_label(suite, field):
    pairs = [("Fraud", "fraud"), ("Fraud", "a:b"), ("a:b", "a:b")]
    rows = (
        [n, "q", right, "label", field, "", "", "", json.dumps({field: said}) if field else said]
        for n, (right, said) in enumerate(pairs)
    )
    suite.sheet(*rows, header=FIELDS)
    assert "recall:" not in suite("run").out
    suite("regress", "--update")
    at = f"{field}:" if field else ""
    bars = [f"recall:{at}FRAUD=0.95", f"precision:{at}fraud=1", f"f1:{at}a:b=0.7"]
    verdict = suite("regress", "--json", *(f"--min-metric={bar}" for bar in bars), code=1).json
    assert [reason.partition(",")[0] for reason in verdict["reasons"]] == [
        f"recall:{at}FRAUD is 0.5",
        f"f1:{at}a:b is 0.666667",
    ]
    err = suite("regress", "--min-metric", "recall:frawd=1", code=2).err
    assert f"Did you mean recall:{at}fraud?" in err
    assert "from 0 to 1" in suite("regress", "--min-metric", "recall:fraud=95", code=2).err


def test_a_bar_that_cannot_be_measured_costs_no_call(suite, server):
    keys = f'model = "chat:m"\nbase_url = "{server.url}"\n'
    suite.sheet("a,[[x]],x,label", "b,[[y]],y,label")
    for name in ("macro_fl", "recall:z", "accuracy:x", "label", "mrr", "pass^2"):
        suite.write("evalsheet.toml", f'{keys}min_metric = ["{name}=0.5"]')
        assert f"no metric {name}" in suite("run", code=2).err
    assert "no metric pass^2" in suite("ci", code=2).err
    suite.commit()
    suite.write("evalsheet.toml", keys)
    assert "no metric pass^2" in suite("ci", "--against", "main", "--no-cache", code=2).err
    assert not server.seen

    suite.accept()
    suite.write("prompts/v1.txt", "[[z]] {input}")
    suite("run")
    calls = len(server.seen)
    suite("regress", "--min-metric", "macro_fl=0.5", code=2)
    assert len(server.seen) == calls  # the dropped cases were not asked again
