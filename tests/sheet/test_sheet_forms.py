"""A sheet as people save it reads like the clean one, or the message names the cause."""

import csv
import io
import unicodedata
from functools import partial

import pytest
from harness import ROOT
from released_suites import FROZEN

from evalsheet.checks.loading import load_registry, read_check
from evalsheet.errors import InputError
from evalsheet.sheet.apostrophe import at_risk, unprotect
from evalsheet.sheet.cases import REQUIRED, CaseReader, require_columns
from evalsheet.sheet.table import read_table

HEADER = "id,input,expected,assertion_type,category"
READ_CHECK = partial(read_check, load_registry(ROOT))
with (FROZEN / "starter/tests.csv").open(encoding="utf-8-sig", newline="") as starter_file:
    STARTER = list(csv.reader(starter_file))


def cases(tmp_path, content, encoding="utf-8"):
    path = tmp_path / "tests.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(path, REQUIRED, encoding)
    require_columns(table)
    reader = CaseReader(table, READ_CHECK)
    found = reader.read()
    if reader.problems:
        raise InputError(*reader.problems)
    return [(c.id, c.input, c.checks, c.category, c.critical, c.points, c.skip) for c in found]


def saved(rows=STARTER, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def shouted(rows):
    kinds = [at for at, name in enumerate(rows[0]) if name.startswith("assertion_type")]
    return [
        [
            f" {cell.upper().replace('_', ' ')} " if not number or at in kinds else cell
            for at, cell in enumerate(row)
        ]
        for number, row in enumerate(rows)
    ]


FORMS = {
    "plain": lambda sep: saved(separator=sep),
    "all quoted": lambda sep: saved(separator=sep, quoting=csv.QUOTE_ALL),
    "sep line": lambda sep: f"sep={sep}\n" + saved(separator=sep),
    "title": lambda sep: saved([["Tests, spring; by input"], [], *STARTER], sep),
    "padded title": lambda sep: saved([["Tests", *[""] * 10], *STARTER], sep),
    "blank rows": lambda sep: saved([r for row in STARTER for r in (row, [], [""] * 5)], sep),
    "empty columns": lambda sep: saved([["", *row, "", ""] for row in STARTER], sep),
    "columns reversed": lambda sep: saved([row[::-1] for row in STARTER], sep),
    "case and spaces": lambda sep: saved(shouted(STARTER), sep),
    "decomposed": lambda sep: unicodedata.normalize("NFD", saved(separator=sep)),
    "no last line end": lambda sep: saved(separator=sep).rstrip("\n"),
    "code fence": lambda sep: f"```csv\n{saved(separator=sep)}```\n",
    "header twice": lambda sep: saved([*STARTER[:9], STARTER[0], *STARTER[9:]], sep),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_rich_sheet_reads_like_the_clean_file(tmp_path, form):
    clean = cases(tmp_path, saved())
    assert len(clean) == len(STARTER) - 1
    for separator in ",;\t":
        for mark in ("", "\ufeff"):
            for line_end in ("\n", "\r\n", "\r"):
                text = mark + FORMS[form](separator).replace("\n", line_end)
                assert cases(tmp_path, text) == clean, (separator, mark, line_end)


@pytest.mark.parametrize("separator", [";", "\t", ", "])
def test_a_file_with_no_comma_or_with_spaces(tmp_path, separator):
    text = f"{HEADER}\na,Hi,yes,contains,x\n"
    assert cases(tmp_path, text.replace(",", separator)) == cases(tmp_path, text)


def test_points_and_flags_in_another_language(tmp_path):
    header = "id;input;expected;assertion_type;points;critical;skip"
    [case] = cases(tmp_path, f"{header}\na;q;x;contains;1,5;PRAWDA;FAŁSZ\n")
    assert case[-3:] == (True, 1.5, "")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"{HEADER}\na,Cost?,2,500,contains,x\n", ["row 2", '"like ""this"", here"']),
        (f"{HEADER}\nb,q,x,contains,x\na,Cost?,2,500,contains,x\n", ["row 3", "quote"]),
        (f'{HEADER}\nb,q,x,contains,x\na,"Cost?,2,contains,x\n', ["row 3", "never closed"]),
        (f'{HEADER}\na,"q,x,contains,x\nb,5",x,contains,x\n', ["row 2", "runs on"]),
        (f"{HEADER}\na,Hi,,contains,x\n", ["row 2, column expected", "blank"]),
        ("id,input,answer,assertion_type\na,q,x,contains\n", ["no column expected", "answer"]),
        (f"{HEADER}\n", ["no cases"]),
        ("\n,,\n", ["is empty"]),
        (f"{HEADER}\na,q,x,contains,x\na ,q,x,contains,x\n", ["row 3", "row 2"]),
        (f"{HEADER},expected_2\na,q,x,contains,x,y\n", ["no column assertion_type_2"]),
        (f"{HEADER},Input\na,q,x,contains,x,y\n", ["input appears twice"]),
        (f'{HEADER},points\na,q,x,contains,x,"1,000"\n', ["1000 or 1.000"]),
        (f'{HEADER};\n"a,""q, r"",x,contains,x";\n', ["wrong separator", "commas"]),
        (f'"{HEADER}"\n"a,q,x,contains,x"\n', ["wrong separator", "commas"]),
        (f'{HEADER}\n"a,""q, r"",x,contains,x"\n', ["row 2", "wrong separator"]),
        (f"{HEADER.replace(',', ';')},\na;q, r;x;contains;x\n", ["wrong separator", "semicolons"]),
        (f"{HEADER}\na,Łódź,x,contains,x\n".encode("cp1250"), ["CSV UTF-8", "--encoding"]),
        (f"{HEADER}\na,q,x,contains,x\n".encode("utf-16"), ["--encoding utf-16"]),
        (f"{HEADER}\na,q,x,contains,x\n".encode("utf-16-le"), ["--encoding"]),
        (f'{HEADER}\na,"Say "hi" now",x,contains,x\n', ["row 2", "quote is stray"]),
        (b"PK\x03\x04 and so on", ["not CSV", ".xlsx"]),
    ],
)
def test_the_message_names_the_cause(tmp_path, content, words):
    with pytest.raises(InputError) as refusal:
        cases(tmp_path, content)
    assert all(word in str(refusal.value) for word in words), refusal.value


def test_points_are_read_as_spreadsheets_write_them(tmp_path):
    def points(text):
        return cases(tmp_path, f'{HEADER},points\na,q,x,contains,x,"{text}"\n')[0][-2]

    spellings = {
        1: ["1E+00", "1.00E+00", "1,000E+00", "1e0", "+1", "1.", "1.000", "100%", "100,00 %"],
        0.25: ["2.5E-01", ",25", "0,250", "25%"],
        1250.5: ["1,250.50", "1.250,5", "1 250,5", "1\u202f250,5", "1'250.5"],
        1e6: ["1,000,000", "1.000.000"],
    }
    for value, texts in spellings.items():
        assert {text: points(text) for text in texts} == dict.fromkeys(texts, value)
    for text in ("-1", "1E+99", "1e999", "nan", "inf", "1_0", "1,2,3", "1,250,5", "E5", "1 2"):
        with pytest.raises(InputError, match="not a number from 0 up"):
            points(text)


def test_an_encoding_is_read_when_named_and_never_over_a_utf8_mark(tmp_path):
    text = f"{HEADER}\na,Łódź,x,contains,x\n"
    for encoding in ("cp1250", "utf-16"):
        assert cases(tmp_path, text.encode(encoding), encoding) == cases(tmp_path, text)
    with pytest.raises(InputError, match="marked as UTF-8"):
        cases(tmp_path, "\ufeff" + text, "cp1250")
    with pytest.raises(InputError, match="not a text encoding"):
        cases(tmp_path, text, "polish")


def test_the_apostrophe_is_dropped_only_where_it_protects():
    for text in ("007", "=A1", "'007", "true", "March 15, 2026", "10:30", "-5", "SEPT2"):
        assert unprotect("'" + text) == text
    for cell in ("'tis", "'90s", "'market 5", "'"):
        assert unprotect(cell) == cell


def test_only_values_that_would_change_are_at_risk():
    changed = ["007", "1.10", "1,000", "1.5", "+48", "=A1", "- item", "true", "1/2", "1" * 12]
    assert [text for text in changed if not at_risk(text)] == []
    kept = ["42", "0", "-5", "0.25", "99.95", "TRUE", "NA", "ORD-1", "৬০", "-", ""]
    assert [text for text in kept if at_risk(text)] == []


def test_values_stay_text_and_checks_stay_strict(suite):
    texts = ["NA", "None", "null", "0042", "1.10", "TRUE"]
    suite.sheet(
        *(f"{text},q,{text},exact_match_cased,{text},{text}" for text in texts),
        'price,Price?,"2,500",contains,x,2 of 500',
        "not-json,q,{},not_json,x,plain words",
        "bengali,q,\u09df,exact_match,x,\u09af\u09bc",
    )
    suite.accept()
    results = suite.results()
    for text in texts:
        row = results[text]
        assert [row[c] for c in ("status", "expected", "actual")] == ["pass", text, text]
        assert f'"{text}"' in suite.read("baseline.json")
    statuses = [results[name]["status"] for name in ("price", "not-json", "bengali")]
    assert statuses == ["fail", "fail", "pass"]


def test_not_contains_fails_on_an_empty_reply(suite):
    suite.sheet("a,q,sorry,not_contains,x,", header=HEADER + ",reply")
    suite.write("model.py", "def ask(prompt):\n    return ''\n")
    suite("run", "--model", "python:model.py:ask")
    assert suite.statuses() == {"a": "fail"}


def test_every_typo_is_named_before_any_call(suite, server):
    suite.sheet(
        "a,q,x,contains,x,",
        "b,q,(,regex,x,",
        ["c", "q", '{"type": "objekt"}', "json_schema", "x", ""],
        "d,q,x,contians,x,",
        header=HEADER + ",critcal",
    )
    said = suite("run", *server.flags(), code=2).err
    for words in ("row 3", "row 4", "row 5", "Did you mean contains?", "did you mean critical?"):
        assert words in said
    assert not server.seen


def test_an_invisible_character_in_an_expected_value_draws_a_warning(suite):
    suite.sheet("a,q,New\u00a0York,contains,x,New York")
    assert "no-break space" in suite("run").err


ECHO = ("--model", "python:model.py:ask")


@pytest.fixture
def echo(suite):
    suite.write("model.py", "def ask(prompt):\n    return prompt\n")
    suite.sheet(["a", "Oslo\n{category}", "Oslo", "contains", "x"], header=HEADER)
    return suite


def test_a_template_is_sent_as_written_whatever_the_line_ends(echo):
    echo.write("prompts/v1.txt", 'Answer as {"city": "..."}\nfor {input}\n')
    echo.accept(*ECHO)
    assert echo.results()["a"]["actual"] == 'Answer as {"city": "..."}\nfor Oslo\n{category}'
    before = [(echo / "results" / name).read_bytes() for name in ("results.csv", "summary.json")]
    for name in ("tests.csv", "prompts/v1.txt", "model.py", "baseline.json"):
        echo.edit(name, "\n", "\r\n")
    echo("run", *ECHO)
    after = [(echo / "results" / name).read_bytes() for name in ("results.csv", "summary.json")]
    assert after == before
    echo("regress")


@pytest.mark.parametrize(
    ("template", "flags", "words"),
    [
        ("{{input}}", ECHO, "Write {input}"),
        ("{input} {expected}", ECHO, "answer key would leak"),
        ("{input}", ("--model", "column:expected"), "answer key would leak"),
    ],
)
def test_a_template_that_cannot_test_anything_is_refused(echo, template, flags, words):
    echo.write("prompts/v1.txt", template)
    assert words in echo("run", *flags, code=2).err


def test_a_case_that_a_sort_put_above_the_header_is_not_taken_for_a_title(suite):
    header = "id,input,expected,assertion_type,fake_reply"
    suite.write("tests.csv", f"Name,Question,Answer,How,Reply\n{header}\nz,q,yes,contains,yes\n")
    suite.accept()
    suite.edit("tests.csv", header, f"a,q,yes,Exact Match,no\n{header}")
    for command in ("regress", "check", "run"):
        assert "row 2 is above the header" in suite(command, code=2).err


@pytest.mark.parametrize(
    ("column", "cell", "code"),
    [("Critical (y/n)", "y", 2), ("skip this case", "TRUE", 2), ("critical remarks", "slow", 0)],
)
def test_a_flag_under_another_name_is_not_taken_for_a_note(suite, column, cell, code):
    suite.sheet(
        f"a,q,yes,contains,no,{cell}",
        header=f"id,input,expected,assertion_type,fake_reply,{column}",
    )
    assert ("did you mean" in suite("run", code=code).err) == bool(code)
