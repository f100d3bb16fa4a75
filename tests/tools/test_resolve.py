"""`evalsheet resolve`, on conflicts that real git makes."""

import csv
import io
import json
import random
import shutil
import subprocess
from pathlib import Path

import openpyxl
import pytest
from harness import HEADER, ROOT, Folder
from loopback import Server

import evalsheet
from evalsheet.tools.resolve.conflict import Three
from evalsheet.tools.resolve.sheet import merge_sheet

A, B, C, D = (f"{name},[[{name}]],{name},exact_match,x," for name in "abcd")


def diverge(suite, ours, theirs, command="merge"):
    """Makes each change on a branch of its own, and leaves git stopped at the conflict."""
    suite.commit()
    suite.git("switch", "-q", "-c", "other")
    theirs()
    suite.commit()
    suite.git("switch", "-q", "main")
    ours()
    suite.commit()
    with pytest.raises(subprocess.CalledProcessError):
        suite.git(*command.split(), "other")


@pytest.fixture
def live(tmp_path):
    """In a subfolder, with a model that says what the row marks."""
    Folder(tmp_path / "root").commit()
    suite = Folder(tmp_path / "root" / "my evals")
    with Server() as suite.server:
        suite.server.answer = lambda seen: seen.prompt.partition("[[")[2].partition("]]")[0]
        suite.write("prompts/v1.txt", "{input}\n")
        suite.write("evalsheet.toml", f'model = "chat:m"\nbase_url = "{suite.server.url}"\n')
        accept(suite, A, B)
        yield suite


def accept(suite, *rows):
    suite.sheet(*rows)
    evalsheet.run(suite.path, record="recorded.jsonl")
    suite("regress", "--update", "--reason", f"{len(rows)} rows")


def cases(suite):
    return {line["id"]: line for line in json.loads(suite.read("baseline.json"))["cases"]}


@pytest.mark.parametrize("command", ["merge", "rebase", "cherry-pick"])
def test_two_branches_that_added_rows_merge_into_a_go_with_no_calls(live, command):
    diverge(live, lambda: accept(live, A, B, C), lambda: accept(live, A, B, D), command)
    assert "evalsheet resolve" in live("regress", code=2).err
    live.server.seen.clear()
    done = Folder(live.path.parent)("resolve", "--suite", "my evals", "--json").json
    assert (done["stale"], done["unmerged"]) == (False, [])
    assert done["next"] == f"git {command} --continue"
    assert live("regress", "--json").json["new"] == [] and not live.server.seen
    assert set(cases(live)) == set(live.results()) == set("abcd")
    assert live.read("recorded.jsonl").count("\n") == 4
    evalsheet.run(live.path, record="recorded.jsonl")
    assert not live.git("diff"), "a real run writes the same bytes"


@pytest.mark.parametrize("command", ["merge", "merge --squash"])
def test_rows_that_never_met_the_other_sides_prompt_are_stale(live, command):
    def reword():
        live.write("prompts/v1.txt", "Now {input}\n")
        accept(live, A, B, C)

    diverge(live, reword, lambda: accept(live, A, B, D), command)
    assert live("resolve").out.endswith("commit them: evalsheet run\n")
    assert set(live.results()) == set("abcd") and "stale" in live("regress", code=2).err


def test_summaries_that_git_joined_without_a_conflict_are_stale_too(live):
    def reword():
        live.write("prompts/v1.txt", "Now {input}\n")
        live.write("notes.txt", "ours")
        evalsheet.run(live.path)

    def add():
        live.write("notes.txt", "theirs")
        accept(live, A, B, D)

    diverge(live, reword, add)
    assert "settle first: notes.txt" in live("resolve").out
    assert "stale" in live("regress", code=2).err


def test_a_cell_that_both_changed_is_named_and_the_baseline_follows_the_choice(live):
    ours, theirs = B.replace("[[b]]", "1 [[b]]"), B.replace("[[b]]", "2 [[b]]")
    diverge(live, lambda: accept(live, A, ours), lambda: accept(live, A, theirs, D))
    marked = live.read("tests.csv")
    live.edit("tests.csv", "[[a]]", "typed by hand")
    assert "edits would be lost" in live("resolve", code=1).out
    live.write("tests.csv", marked)
    said = live("resolve", code=1).out
    assert 'b, column input: ours "1 [[b]]", theirs "2 [[b]]"' in said
    assert f"{ours}\n=======\n{theirs}\n>>>>>>> theirs\n{D}\n" in live.read("tests.csv")
    assert live("resolve", "--json", code=1).json["cells"][0]["base"] == "[[b]]"
    live.sheet(A, theirs, D)
    live("resolve")
    assert cases(live)["b"]["input"] == "2 [[b]]" and len(cases(live)["b"]["accepted"]) == 2
    live("regress")


def test_a_format_1_baseline_stays_one_and_the_stricter_line_wins(suite):
    released = next(Path(ROOT, "tests/released/format-1").rglob("baseline.json")).parent
    shutil.copytree(released, suite.path, dirs_exist_ok=True)
    before = suite.read("baseline.json")

    def line(name, status):
        return json.dumps({"id": name, "status": status, "input": "", "checks": []}) + "\n,\n"

    def add(*lines):
        return lambda: suite.edit("baseline.json", '"cases": [\n', '"cases": [\n' + "".join(lines))

    diverge(suite, add(line("0", "fail")), add(line("0", "pass"), line("1", "fail")))
    assert "changed 0 in the baseline. It is now: pass" in suite("resolve").out
    added = line("0", "pass") + line("1", "fail")
    assert suite.read("baseline.json") == before.replace('"cases": [\n', '"cases": [\n' + added)


@pytest.mark.parametrize(
    ("encoding", "codec", "start"),
    [("cp1252", "cp1252", "sep=;"), ("utf-16", "utf-16-be", "\ufeffT")],
)
def test_the_sheets_bytes_stay_as_they_are(suite, encoding, codec, start):
    def sheet(*rows):
        lines = [start, '"id";Input;expected;assertion_type', ";;;", *rows]
        return "\r\n".join(lines).encode(codec)

    suite.write("evalsheet.toml", f'encoding = "{encoding}"\n')
    suite.write("tests.csv", sheet('"a";"é\nx";007;contains'))
    diverge(
        suite,
        lambda: suite.write("tests.csv", sheet('"a";"é\ny";007;contains', "b;1;1;regex")),
        lambda: suite.write("tests.csv", sheet('"a";"é\nx";"8";contains', '"c";2;2;regex')),
    )
    suite("resolve")
    merged = sheet('"a";"é\ny";"8";contains', "b;1;1;regex", '"c";2;2;regex')
    assert (suite / "tests.csv").read_bytes() == merged and not suite.git("ls-files", "-u")


def test_no_change_of_either_side_is_lost_without_being_named():
    rng, values = random.Random(1), ["", "x", 'say "hi"', "a,b;c", "two\nlines", "é"]
    columns = ["id", "input", "expected", "assertion_type", "note"]

    def edited(rows, extra):
        rows = {name: dict(row) for name, row in rows.items() if rng.random() > 0.1}
        for row in rng.sample(list(rows.values()), min(2, len(rows))):
            row[rng.choice(["input", "note", extra])] = rng.choice(values)
        rows[extra] = {"id": extra, "input": "new", "expected": "1"}
        return dict(sorted(rows.items(), reverse=rng.random() < 0.3))

    def saved(rows, *extra):
        text = io.StringIO()
        form = {"delimiter": rng.choice(",;"), "lineterminator": rng.choice(["\n", "\r\n"])}
        writer = csv.DictWriter(text, [*columns, *extra], **form)
        writer.writeheader()
        writer.writerows(rows.values())
        return text.getvalue().encode()

    def cells(rows):
        return {(name, c): v for name, row in rows.items() for c, v in row.items() if v}

    clean = 0
    for _ in range(150):
        base = {n: {"id": n, "input": rng.choice(values), "expected": "1"} for n in "abcdefgh"}
        ours, theirs = edited(base, "left"), edited(base, "right")
        files = Three(saved(base), saved(ours, "left"), saved(theirs, "right"))
        content, clashes = merge_sheet(files, Path("tests.csv"), "utf-8")
        assert (b"<<<<<<<" in content) == bool(clashes)
        if not clashes:
            clean += 1
            rows = csv.DictReader(io.StringIO(content.decode()), delimiter=chr(files.ours[2]))
            was, left, right = map(cells, (base, ours, theirs))
            wanted = {
                k: left.get(k) if left.get(k) != was.get(k) else right.get(k) for k in left | right
            }
            assert cells({row["id"]: row for row in rows}) == {k: v for k, v in wanted.items() if v}
    assert 50 < clean < 150


def test_a_workbook_is_left_alone_with_a_list_of_their_changes(suite):
    def save(*rows):
        book = openpyxl.Workbook()
        for row in (HEADER, *rows):
            book.active.append(row.split(","))
        book.save(suite / "tests.xlsx")

    save(A, B)
    diverge(suite, lambda: save(A, B, C), lambda: save(A.replace(",x", ",y"), D))
    said = suite("resolve", code=1).out
    for step in ('set a, column category to "y"', "delete the row b", "add the row d"):
        assert step in said
    assert (suite / ".evalsheet/theirs.xlsx").exists() and suite.git("ls-files", "-u")


def test_with_nothing_to_settle_it_says_so(suite):
    suite.sheet(A)
    assert "not in a git repository" in suite("resolve", code=2).err
    suite.commit()
    assert "no conflict" in suite("resolve").out
