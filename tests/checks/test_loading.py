"""Where a suite's checks come from: this package, assertions.py, what it imports, and plug-ins."""

import importlib.metadata
import json
import sys

import pytest
from harness import Folder

from evalsheet import Check, InputError, passes
from evalsheet.checks import loading
from evalsheet.checks.loading import load_registry, read_check
from evalsheet.core.snapshots import changed_grading
from evalsheet.sheet.cases import BadCheck
from evalsheet.usercode.environment import imports_from

SHOUTS = """
from evalsheet import Ungradable, check

@check("shouts")
def shouts(ctx):
    if ctx.actual.isdigit():
        raise Ungradable("it has no letters")
    return ctx.actual.isupper()
"""


class Site(Folder):
    """A folder of installed packages."""

    def install(self, name, source, *points, version="1.0"):
        self.write(f"{name}.py", source)
        info = f"{name}-1.0.dist-info"
        self.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        self.write(f"{info}/entry_points.txt", "\n".join(["[evalsheet.checks]", *points]))


@pytest.fixture
def site(tmp_path, monkeypatch):
    folder = Site(tmp_path / "site-packages")
    monkeypatch.syspath_prepend(folder.path)
    yield folder
    for name in [name for name in sys.modules if name.startswith("acme")]:
        del sys.modules[name]


def loaded(suite, *kinds):
    """The suite's checks, after a fresh load and a sheet that names these."""
    with imports_from(suite.path):
        registry = load_registry(suite.path)
        for kind in kinds:
            read_check(registry, Check(kind, "1"))
    return registry.checks


def refusal(suite, kind):
    with pytest.raises(BadCheck) as refused:
        loaded(suite, kind)
    return str(refused.value)


@pytest.mark.parametrize(
    "line",
    [
        "import acme_checks",
        "from acme_checks import rules",
        "import acme_checks.rules as rules",
        "import importlib; importlib.import_module('acme_checks')",
        "import helper",
    ],
)
def test_an_installed_check_is_in_each_suite_that_imports_it(tmp_path, site, line):
    site.write("acme_checks/__init__.py", "from . import rules\n")
    site.write("acme_checks/rules.py", SHOUTS)
    found = []
    for name, source in [("one", line), ("one", line), ("two", line + " #"), ("no", "import json")]:
        suite = Folder(tmp_path / name)
        suite.write("assertions.py", source)
        suite.write("helper.py", "import acme_checks")
        found.append("shouts" in loaded(suite))
    assert found == [True, True, True, False]


def test_a_check_imported_by_a_computed_name_survives_a_second_load(suite, site):
    site.write("acme.py", SHOUTS)
    suite.write("assertions.py", "__import__('ACME'.lower())")
    assert "shouts" in loaded(suite) and "shouts" in loaded(suite)


def test_a_suites_own_check_may_take_the_name_of_any_built_in_one(suite):
    kinds = ("similar", "faithful", "review", "contains_any", "date")
    lines = (
        f"check({kind!r})(lambda ctx: ctx.actual == ctx.expected)" for kind in (*kinds, "json")
    )
    suite.write("assertions.py", "\n".join(["from evalsheet import check", *lines]))
    for kind in kinds:
        assert passes("a||b'", "a||b'", kind, suite=suite.path)
        assert not passes("a||b’", "a||b'", f"not_{kind}", suite=suite.path)
    assert loaded(suite)["json"].traits.json_field


def test_a_family_of_checks_needs_no_listing_and_follows_the_listed_ones(monkeypatch):
    usual = list(loading._built_in())
    monkeypatch.setattr(loading, "_FIRST_FAMILIES", ("paid",))
    found = list(loading._built_in.__wrapped__())
    assert sorted(found) == sorted(usual) and found[0] == "similar" != usual[0]


@pytest.mark.parametrize("target", ["acme", "acme:shouts", "acme_front", "acme_front:shouts"])
def test_a_plug_in_is_a_module_or_a_function_and_survives_a_second_load(suite, site, target):
    site.install("acme", SHOUTS, f"Shouts = {target}")
    site.write("acme_front.py", "from acme import shouts")
    importlib.import_module("acme")
    assert [loaded(suite, "shouts")["shouts"].package for _ in range(2)] == ["acme 1.0"] * 2
    assert "shouts" not in loaded(suite)


def test_a_plug_ins_check_can_be_negated_and_is_suggested(suite, site):
    site.install("acme", SHOUTS, "shouts = acme")
    assert "Did you mean not_shouts?" in refusal(suite, "not_shuots")
    assert "acme" not in sys.modules
    for kind, verdicts in (("not_shouts", [False, True, False]), ("shouts", [True, False, False])):
        assert [passes(r, "1", kind, suite=suite.path) for r in ("HI", "hi", "42")] == verdicts


def test_built_in_and_own_checks_win_and_nothing_is_scanned_for_them(suite, site, monkeypatch):
    site.install("acme", "raise SystemExit", "shouts = acme", "label = acme")
    suite.write("assertions.py", SHOUTS)
    monkeypatch.setattr(importlib.metadata, "distributions", lambda: pytest.fail("it scanned"))
    checks = loaded(suite, "shouts", "not_shouts", "Label", "not_contains", "recall@5")
    assert not any(each.package for each in checks.values())
    assert "it is blank" in refusal(suite, "")


def test_a_plug_in_replaces_no_other_check(suite, site, caplog):
    site.install("acme", SHOUTS, "shouts = acme", "label = acme", "not_contains = acme")
    site.install("acme_too", SHOUTS, "shouts = acme_too")
    both = "by acme 1.0 (shouts = acme) and by acme-too 1.0 (shouts = acme_too)"
    assert both in refusal(suite, "shouts")
    assert "acme 1.0 (label = acme) is ignored" in caplog.text
    assert "not_contains is built in" in caplog.text


@pytest.mark.parametrize(
    ("source", "target", "error"),
    [
        ("import nowhere", "acme_bad", "ModuleNotFoundError: No module named 'nowhere'"),
        ("raise SystemExit('no')", "acme_bad", "SystemExit: no"),
        ("", "acme_bad:gone", "AttributeError"),
        ("def f(ctx): ...", "acme_bad:f", 'LookupError: acme_bad:f has no @check("bad")'),
    ],
)
def test_a_broken_plug_in_is_named_and_stops_no_other(suite, site, source, target, error):
    site.install("acme", SHOUTS, "shouts = acme")
    site.install("acme_bad", source, f"bad = {target}")
    assert f"acme-bad 1.0 (bad = {target}) failed to load: {error}" in refusal(suite, "bad")
    assert "shouts" in loaded(suite, "shouts")


def test_damaged_metadata_and_a_second_copy_stop_nothing(suite, site, monkeypatch, caplog):
    site.install("acme", SHOUTS, "shouts = acme")
    site.install("acme_bad", "", "no equals sign")
    (first := Site(site / "newer")).install("acme", SHOUTS, "shouts = acme", version="2.0")
    monkeypatch.syspath_prepend(first.path)
    assert loaded(suite, "shouts")["shouts"].package == "acme 2.0"
    assert "entry points of acme_bad cannot be read" in caplog.text


def test_an_unknown_check_lists_the_plug_ins_too(suite, site):
    site.install("acme", SHOUTS, "shouts = acme")
    with pytest.raises(InputError, match=r"Use one of: exact_match, .*, shouts\."):
        passes("a", "a", "zzz", suite=suite.path)


def test_the_gate_sees_a_new_version_only_in_a_suite_that_uses_the_plug_in(suite, site, tmp_path):
    site.install("acme", SHOUTS, "shouts = acme")
    other = Folder(tmp_path / "other")
    other.write("prompts/v1.txt", "{input}")
    other.sheet(
        "a,q,hi,label,hi,",
        "b,q,x,shouts,hi,later",
        header="id,input,expected,assertion_type,fake_reply,skip",
    )
    suite.sheet("a,q,x,not_shouts,,hi")

    def command(folder, *arguments, code=0):
        """`python -m` puts its working folder on the path."""
        return site(*arguments, "--suite", folder.path, code=code)

    for each in (suite, other):
        command(each, "run")
        command(each, "regress", "--update")
    site.install("acme", SHOUTS, "shouts = acme", version="1.1")
    command(other, "regress")
    assert "plug-in:shouts changed since the run" in command(suite, "regress", code=2).err
    command(suite, "run")
    assert command(suite, "regress", "--json", code=1).json["grading"] == ["plug-in:shouts"]
    command(suite, "regress", "--update", "--reason", "upgraded")
    assert '"plug-in:shouts": "acme 1.1"' in suite.read("baseline.json")
    site.write("acme.py", SHOUTS + "\nLIMIT = 2\n")
    assert "plug-in:shouts:code changed" in command(suite, "regress", code=2).err
    site.write("acme.py", "1 / 0")
    broken = "acme 1.1 (shouts = acme) failed to load: ZeroDivisionError"
    assert broken in command(suite, "run", code=2).err


def test_a_plug_in_whose_name_another_check_has_taken_is_a_change_of_grading():
    assert changed_grading({"plug-in:a": "acme 1", "judge": "j"}, {}) == ["plug-in:a"]
    assert changed_grading({"plug-in:a": ""}, {}) == []


def test_ci_runs_a_live_suite_after_a_plug_in_was_upgraded(suite, site, server):
    site.install("acme", SHOUTS, "shouts = acme")
    suite.sheet("a,[[hi]],x,not_shouts")
    suite.write("evalsheet.toml", f'model = "chat:m"\nbase_url = "{server.url}"')
    for command in (["run"], ["regress", "--update"]):
        site(*command, "--suite", suite.path)
    suite.commit()
    ci = ("ci", "--against", "HEAD", "--suite", suite.path)
    assert "Nothing that the suite reads has changed" in site(*ci).out
    site.install("acme", SHOUTS, "shouts = acme", version="2.0")
    assert "plug-in:shouts" in site(*ci, code=1).out


def test_a_rule_may_use_a_paid_plug_in_and_the_files_that_it_reads_are_grading(suite, site, server):
    source = "lambda ctx: ctx.judge((ctx.folder / 'rubric.txt').read_text())[0] == 5"
    site.install(
        "acme", f"import evalsheet\nevalsheet.check('ok', paid=True)({source})", "ok = acme"
    )
    suite.write("rubric.txt", "Is kind.")
    header = "id,input,expected,assertion_type,fake_reply,eval_applies_to"
    suite.sheet("a,q,hi,label,hi,", "kind,,x,ok,,all", header=header)
    suite.commit()
    server.answer = lambda seen: '{"score": 5, "reason": "r"}'
    judge = ("--judge", "chat:j", "--judge-base-url", server.url)
    summary = site("run", "--suite", suite.path, *judge, "--json").json
    assert (summary["passed"], summary["judge_calls"]) == (1, 1)
    grading = json.loads(suite.read("results/summary.json"))["fingerprints"]["grading"]
    assert {"plug-in:ok", "file:rubric.txt"} <= grading.keys()
