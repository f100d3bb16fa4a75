"""`evalsheet import`: what carries over grades alike, and the rest is listed."""

import argparse
import csv
import json

import pytest

from evalsheet.cli import import_
from evalsheet.errors import InputError
from evalsheet.tools.importing.sources import read_source

# An assertion of promptfoo, a reply that passes it there, and one that fails.
CARRIED = [
    ("Paris", "Paris", "paris"),
    ("note: this", "note: this", "this"),
    ("equals:007", "007", "7"),
    ("not-equals:a", "A", "a"),
    ("contains: Paris", "In Paris.", "in paris"),
    ("icontains:Paris", "in PARIS", "Rome"),
    ("not-contains:Rome", "rome", "In Rome"),
    ("not-icontains:Rome", "Paris", "in rome"),
    (r"regex:^\d{3}$", "123", "1234"),
    ("not-regex:[A-Z]", "abc", "aBc"),
    ("starts-with:1.5 (a", "1.5 (a)", "so 1.5 (a)"),
    ("not-starts-with:Sorry", "No. Sorry", "Sorry, no"),
    ('contains-all:a, "b,c"', "b,c and a", "a b c"),
    ("contains-any:a.b,C", "xCx", "axb c"),
    ('contains-any:"x ","say \\"hi\\""', 'say "hi"', "xy"),
    ("icontains-all:a,B", "b A", "a"),
    ("icontains-any:x,Y", "y", "z"),
    ("not-contains-all:a,b", "a", "b\na"),
    ("not-contains-any:a,b", "c", "b"),
    (r"regex:^\w+$", "cafe", "café"),
    (r"regex:^[\d.]+\s\S+$", "1.5\u00a0km", "٣ km"),
    (r"regex:\bcaf\b", "café", "cafe"),
    (r"regex:^\D\W$", "٣é", "3é"),
    (r"not-regex:\bOK\b", "OKAY", "答案OK了"),
    (r"regex:a[^]b\\d", "a\nb\\d", "a\nb1"),
    ("is-json", "[1]", "{oops"),
    ("is-json:{}", '"```"', "```json\n[1]\n```"),
    ('is-json:{"type": "object"}', "{}", "[1]"),
    ("contains:{{ city }}", "to Oslo", "{{ city }}"),
    ("'-- x", "'-- x", "-- x"),
]


def write_csv(suite, *rows):
    with (suite / "old.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def import_here(suite, name, *flags):
    """Runs the command in this process, where a refusal is an InputError."""
    import_.add_arguments(parser := argparse.ArgumentParser())
    import_.execute(parser.parse_args([str(suite / name), "--suite", str(suite.path), *flags]))


def sheet(suite):
    with (suite / "tests.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_promptfoo_assertions_pass_and_fail_as_they_did(suite):
    rows = [
        [f"{status} {cell}", "Oslo", cell, reply]
        for cell, *replies in CARRIED
        for status, reply in zip(("pass", "fail"), replies, strict=True)
    ]
    write_csv(suite, ["question", "city", "__expected", "__providerOutput"], *rows)
    report = suite("import", "old.csv", "-o", "tests.csv", "--json").json
    assert (report["cases"], report["skipped"], report["not_imported"]) == (len(rows), 0, [])
    suite("run")
    graded = [(row["status"], row["input"]) for row in suite.results().values()]
    assert graded == [(row[0][:4], row[0]) for row in rows]


def test_what_cannot_carry_over_is_listed_kept_and_never_run(suite):
    code = "python:open('ran', 'w')"
    lost = [code, "javascript:true", "rouge-n(0.8):Hi", "file://a.txt", "not-is-json", "cost"]
    lost += ["not-llm-rubric:Rude", "regex:(", "contains:{{ q | upper }}", 'contains-any:"a']
    write_csv(
        suite,
        ["q", "__expected1", "__expected2", "__threshold", "__metadata:category", "points"],
        *([f"question {n}", cell, "", "", "", ""] for n, cell in enumerate(lost)),
        ["partly", "grade:Is polite", "latency(5)", "0.5", "tone", "many"],
        ["file://long.txt", "x", "", "", "", ""],
        ["unchecked", "", "", "", "", ""],
    )
    report = suite("import", "old.csv", "--json").json
    values = [loss["value"] for loss in report["not_imported"]]
    assert values == ["", *lost, "latency(5)", "file://long.txt", ""]
    rows = sheet(suite)
    assert [row["note_not_imported"] for row in rows[: len(lost)]] == lost
    [kept] = [row for row in rows if not row["skip"]]
    wanted = {"expected": "Is polite", "assertion_type": "llm_rubric", "category": "tone"}
    assert kept.items() >= (wanted | {"note_points": "many", "note_threshold": "0.5"}).items()
    assert "NOT IMPORTED  row 2, column __expected1" in suite("import", "old.csv", "--force").out
    suite("check")
    assert not (suite / "ran").exists()


ITEMS = '{"Q": "Price?", "a": 1.10, "id": 1}', '{"Q": "=Łódź", "a": "007", "id": 2}'
DATA_SETS = {
    "d.jsonl": "\ufeff" + "\r\n\r\n".join(ITEMS),
    "d.json": f"[{','.join(ITEMS)}]",
    "wrapped.json": f'{{"version": 1, "data": [{",".join(ITEMS)}]}}',
    "d.csv": "A title\nq;A;id\nPrice?;1.10;1\n=Łódź;007;2\n",
}


@pytest.mark.parametrize("name", DATA_SETS)
def test_every_form_of_a_data_set_gives_the_same_protected_sheet(suite, name):
    suite.write(name, DATA_SETS[name])
    import_here(suite, name, "--input", "Q", "--expected", "a", "--assertion-type", "Contains")
    assert [line.partition(",")[2] for line in suite.read("tests.csv").splitlines()] == [
        "input,expected,assertion_type,category,note_id",
        "Price?,'1.10,contains,,1",
        "'=Łódź,'007,contains,,2",
    ]


def test_ids_come_from_content_not_position(suite):
    def ids(*pairs):
        rows = ([n, *pair] for n, pair in enumerate(pairs))
        write_csv(suite, ["index", "input", "expected"], *rows)
        import_here(suite, "old.csv", "--force")
        return [row["id"] for row in sheet(suite)]

    a, b = ids("ax", "by")
    again = ids("cz", "by", "cz", "ax")
    assert (again[3], again[1], len(set(again))) == (a, b, 4)  # their indexes differ


def test_a_path_picks_one_part_of_nested_json(suite):
    suite.write("d.json", json.dumps([{"key": "k", "input": "q", "answers": [{"text": "x"}]}]))
    report = suite("import", "d.json", "--expected", "answers", "--json").json
    assert report["skipped"] == 1 and "answers.0" in report["not_imported"][0]["why"]
    suite("import", "d.json", "--expected", "answers.0.text", "--id", "key", "--force")
    [row] = sheet(suite)
    assert (row["id"], row["expected"], row["answers"]) == ("k", "x", '[{"text": "x"}]')


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        ('{"q": "a", "b": "c"}', [], "--input COLUMN. It has: q, b"),
        ('{"input": "a", "answer": "c"}', ["--expected", "anser"], "Did you mean answer?"),
        ('{"input": "a", "expected": "c"}\n{"input": }', [], "line 2 is not JSON"),
        ('{"input": "a", "input": "b"}', [], "appears twice"),
        ('{"input": "a", "expected": "b", "x\\ud83d": 1}', [], "holds half of a character"),
        ('{"input": {"0": "a", "1": "b"}, "expected": {"0": "x", "1": "y"}}', [], "whole columns"),
        ('["a"]', [], "item 1 is not an object"),
        ("{}", ["--assertion-type", "contians"], "Did you mean contains?"),
        ("{}", ["-o", "tests.xlsx"], "ends in .csv"),
        ('{"q": "a", "x": "c", "reply": "d"}', ["--expected", "x"], "COLUMN. It has: q.\n"),
        ('{"input": "a"}', ["--assertion-type", "contains"], "--expected COLUMN"),
        ('{"input": "a", "rating": 1}', ["--where", "ratng=1"], "Did you mean rating?"),
        ('{"input": "a", "rating": "bad"}', ["--where", "rating=poor"], 'rating has "bad"'),
        ("{}", ["--where", "rating!=1"], "is not PATH=VALUE"),
        ("{}", ["--sample", "0"], "from 1 up"),
        ('{"messages": [{"role": "assistant", "content": "a"}]}', [], "no record has a user's"),
        (
            '{"m": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}',
            ["--input", "m[-1].content"],
            "is the assistant's reply",
        ),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(suite, content, flags, words):
    suite.write("d.jsonl", content)
    with pytest.raises(InputError) as refusal:
        import_here(suite, "d.jsonl", *flags)
    assert words in f"{refusal.value}\n"
    assert not list(suite.path.glob("tests.*"))


def test_a_refusal_exits_with_2_even_if_it_quotes_half_a_character(suite):
    suite.write("d.jsonl", '{"input": "a", "\\ud83d": 1, "\\ud83d": 2}')
    assert "appears twice" in suite("import", "d.jsonl", "--json", code=2).err
    assert not list(suite.path.glob("tests.*"))


def test_no_file_is_overwritten_unasked(suite):
    write_csv(suite, ["input", "expected"], ["q", "a"])
    suite.write("tests.csv", "mine")
    assert "--force" in suite("import", "old.csv", code=2).err
    assert suite.read("tests.csv") == "mine"
    suite("import", "old.csv", "-o", "old.csv", "--force", code=2)


def test_rows_above_the_header_are_named(suite):
    suite.write("data.csv", "Sum?,4\nq,a\nPrice?,5\n")
    done = suite("import", "data.csv", "-o", "tests.csv", "--input", "q", "--expected", "a")
    assert "above the header, in row 1" in done.err


def test_a_list_of_answers_never_becomes_a_check_on_its_brackets(suite):
    kinds = ["label", "number", "llm_rubric", "recall@5", "not_cites"]
    suite.write(
        "assertions.py",
        "from evalsheet import check\ncheck('one_of')(lambda ctx: ctx.actual in ctx.expected)\n",
    )
    answers = ["Paris", "City of Light"]
    rows = [
        {"input": k, "expected": answers, "assertion_type": k} for k in (*kinds, "json", "one_of")
    ]
    suite.write("d.json", json.dumps(rows))
    assert len(suite("import", "d.json", "--json").json["not_imported"]) == len(kinds)
    assert [row["input"] for row in sheet(suite) if not row["skip"]] == ["json", "one_of"]

    lists = [json.dumps(answers), repr(answers), "['Paris' 'Rome']", "[1, 2]", "[]"]
    rows = [["q", text, kind] for text in lists for kind in kinds]
    kept = [["q", "[\"']", "regex"], ["q", "[1-5]", "regex"], ["q", lists[0], "exact_match"]]
    write_csv(suite, ["input", "expected", "assertion_type"], *kept, *rows)
    done = suite("import", "old.csv", "--force", "--json")
    assert len(done.json["not_imported"]) == len(rows) and "row 4: the answer is a list" in done.err
    assert [row["expected"] for row in sheet(suite) if not row["skip"]] == [r[1] for r in kept]


def test_a_meaning_that_differs_from_promptfoo_draws_a_note(suite):
    cells = [r"regex:\p{L}", 'is-json:{"type": "string", "format": "date"}']
    cells += [r'is-json:{"pattern": "\\d"}', r"regex:\d\\p", "llm-rubric(0.9):Is kind"]
    write_csv(suite, ["q", "__expected"], *(["q", cell] for cell in cells))
    notes = suite("import", "old.csv").err
    for words in (
        r"row 2: JavaScript reads \p",
        "row 4: in a schema",
    ):
        assert words in notes
    assert "row 3" not in notes and "row 5" not in notes
    assert "row 6: the rubric's threshold" in notes


def test_the_index_of_a_data_frame_is_kept_as_a_note(suite):
    import pandas

    frame = pandas.DataFrame({"input": ["Sum?", "Price?"], "expected": ["four", "five"]})
    frame.to_csv(suite / "old.csv")
    suite("import", "old.csv")
    rows = [(row["input"], row["expected"], row["note_index"]) for row in sheet(suite)]
    assert rows == [("Sum?", "four", "0"), ("Price?", "five", "1")]


def test_a_promptfoo_sheet_of_variables_only_gives_rows_to_review(suite):
    texts = ["Yes; no; maybe; so", "One, two, three", "file://long.txt"]
    write_csv(suite, ["text", "language", "tone"], *([text, "", ""] for text in texts))
    done = suite("import", "old.csv", "--json")
    assert "text is taken as the input" in done.err and done.json["skipped"] == 1
    assert [loss["value"] for loss in done.json["not_imported"]] == ["file://long.txt"]
    rows = [(row["input"], row["assertion_type"], row["expected"]) for row in sheet(suite)]
    assert rows == [(text, "review", "") for text in texts]


def test_a_quote_that_is_not_doubled_is_kept_with_a_note(suite):
    lines = {
        '"Say "hi" now",x': 'Say "hi" now',
        '"Say "hi", then "bye"","x, ""y"""': 'Say "hi", then "bye"',
        '"{"a": "b", "c": 1}",x': '{"a": "b", "c": 1}',
        '"Hello" in French?,"x, y"': '"Hello" in French?',
        '"A 5" nail","x"': 'A 5" nail',
        '"Two\nlines",x': "Two\nlines",
    }
    suite.write("old.csv", "\n".join(["input,expected", *lines]))
    assert (
        "row 2, 3, 4, 5, 6: a quote inside a cell is not doubled" in suite("import", "old.csv").err
    )
    assert [row["input"] for row in sheet(suite)] == [*lines.values()]
    assert [row["expected"] for row in sheet(suite)] == ["x", 'x, "y"', "x", "x, y", "x", "x"]
    for unclear in ('"Never closed,x\n"Next",y', 'q,"Say "hi"\nand more"'):
        suite.write("old.csv", f"input,expected\n{unclear}\n")
        with pytest.raises(InputError, match=r"row 2: .*quote"):
            read_source(suite / "old.csv", ["input"], "utf-8")


def test_a_line_that_is_cut_anywhere_is_named(tmp_path):
    line = r'{"input": "a\n\u00e9", "b": [true, false, null, -1.5e+3, {"c": {}}], "expected": "é"}'
    path = tmp_path / "d.jsonl"
    for end in range(1, len(line)):
        for rest in ("", "\n", f"\n{line}\n", f"\n{line}\n{line}\n"):
            path.write_text(f"{line}\n{line[:end]}{rest}", encoding="utf-8")
            with pytest.raises(InputError, match="line 2 is cut short"):
                read_source(path, ["input"], "utf-8")
    for content in (line.encode()[:-3], f"[\n{line},\n{line[:20]}".encode()):
        path.write_bytes(content)
        with pytest.raises(InputError, match="is cut short"):
            read_source(path, ["input"], "utf-8")


def test_no_column_is_lost_or_disarmed_in_silence(suite):
    item = {"input": ["q"], "expected": "x", "assertion_type": "contains", "field": "city"}
    item |= {"": "blank key", "note_not_imported": "earlier", "eval.x": "reserved"}
    suite.write("d.json", json.dumps([item]))
    done = suite("import", "d.json", "--json")
    assert [loss["column"] for loss in done.json["not_imported"]] == ["field"]
    assert "the input is JSON" in done.err
    assert set(sheet(suite)[0].values()) >= set((item | {"input": '["q"]'}).values())
    suite("check")


def test_any_one_of_several_right_answers_passes(suite):
    answers = ["Paris", "City (of Light)"]
    replies = {  # one that passes, and one that fails
        "exact_match": ("city (of light)", "Paris, Texas"),
        "contains_cased": ("In Paris.", "in paris"),
        "not_contains": ("Rome", "The city (of light)"),
        "regex": ("City of Light", "Rome"),
    }
    rows = [
        [f"{status} {kind} {form}", form, kind, reply]
        for kind, pair in replies.items()
        for status, reply in zip(("pass", "fail"), pair, strict=True)
        for form in (json.dumps(answers), repr(answers), repr(answers).replace(",", ""))
    ]
    write_csv(suite, ["input", "answers", "assertion_type", "__providerOutput"], *rows)
    assert "any one answer" in suite("import", "old.csv", "--expected", "answers").err
    suite("run")
    assert [row["status"] for row in suite.results().values()] == [row[0][:4] for row in rows]


@pytest.mark.parametrize(
    "text",
    ['"One, two",4\n\nWhy?,5\n', "One, two\t4\r\nWhy?\t5", "\ufeffOne, two;4\nWhy?;5\n"],
)
def test_a_table_with_no_header_loses_no_row(suite, text):
    suite.write("d.csv", text)
    import_here(suite, "d.csv", "--no-header", "--expected", "2")
    assert [(r["input"], r["expected"]) for r in sheet(suite)] == [("One, two", "4"), ("Why?", "5")]


def test_with_no_header_a_comma_never_cuts_a_question_short(suite):
    suite.write("d.csv", "Hello, who are you?\nWhy?\n")
    assert (
        "row 2 has 1 cell, and row 1 has 2" in suite("import", "d.csv", "--no-header", code=2).err
    )
