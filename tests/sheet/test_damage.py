"""A spreadsheet's rewrite is named and repaired, and a person's edit is left alone."""

import csv
import shutil
import subprocess

import pytest
from harness import HEADER, environment, require

from evalsheet.sheet.damage import rewrite

REWRITES = {
    "read as a number": "007>7|1.10>1.1|1,000>1000|1,000>1|1.000>1000|.5>0.5|12E3>12000|(5)>-5"
    "|$5>$5.00|50%>50,00%| 7>7|5 zł>5,00 zł",
    "lost its +": "+48601234567>48601234567|+48 601 234 567>48601234567",
    "lost its last digits": "1234567890123456>1234567890123450|3.14159265358979>3.141592654",
    "turned to scientific notation": "12345678901234567890>1,23456789012346E+019"
    "|123456789012>1.23457E+11|1e5>1.00E+05",
    "read as a date or time": "2026-03-15>3/15/2026|2026-03-15>15.03.2026|2026-03-15>46096"
    "|03/04/2026>03/04/26|1/2>2-Jan|1/2>01/02/26|1.10>1.10.2026|1.5>01.maj|1.10>01. Okt"
    "|1.2.3>1.02.2003|March 15, 2026>15-Mar-26|SEPT2>2-Sep|3pm>15:00:00|9:05>09:05:00 AM"
    "|2026-03-15 10:00>3/15/2026 10:00|March 2026>Mar-26",
    "read as TRUE or FALSE": "true>TRUE|TRUE>PRAWDA|False>FALSCH",
    "evaluated as a formula": '=SUM(A1)>0|=1-3>-2|- item>#NAME?|==>Err:520|="007">007'
    "|+1-555-0100>-654|-x>=-x",
    "letters turned to ?": "সময় লাগবে>??? ?????|Łódź>?ód?|ok 👍>ok ??",
    "letters read in the wrong encoding": "café>cafÃ©|café>caf√©",
}
EDITS = (
    "7>007|1.1>1.10|1000>1,000|5>+5|007>008|007>07|5>-5|5>$5|$5>€5|$5>5|50%>50|3.14159>3.14"
    "|1234567891>1234567890|1000>1e3|100>10|0.500>500|1.2>1.2.3|1.2>1.2.10|1.2.10>1.10.2|3-5>3/5"
    "|2026-03-15>2026-03-16|2026-03-04>2026-04-03|03/04/2026>4/3/2026|2026-03-15>3/15/2027"
    "|2026-03-15>March 15, 2026|2026-03-15>2026-03-15 10:00|10:30>10:30 PM|15:00>3pm|1.5>5 may"
    "|TRUE>true|true>FALSE|=SUM(A1)>=SUM(A2)|=SUM(A1)>total|@user>#tag|-5>5|-5>-6"
    "|Где заказ>Где заказ?|在哪里？>在哪里?|café>cafe|Łódź>Kraków|yes>no"
)


@pytest.mark.parametrize("cause", REWRITES)
def test_a_rewrite_is_named(cause):
    pairs = REWRITES[cause].split("|")
    assert {pair: rewrite(*pair.split(">")) for pair in pairs} == dict.fromkeys(pairs, cause)


def test_an_edit_is_not_taken_for_one():
    assert [pair for pair in EDITS.split("|") if rewrite(*pair.split(">"))] == []


def cells(found):
    return [(cell["row"], cell["column"], cell["old"], cell["new"]) for cell in found]


def test_damage_warns_blocks_and_is_repaired_in_place(suite, server):
    def sheet(first, second):
        rows = ["\ufeffOur tests;;", "", "ID;Input;Expected;Assertion Type;Note", first, ";;;;"]
        return "\r\n".join([*rows, second, 'c;"[[two]]\nlines";two;contains;"0.10"'])

    suite.write("tests.csv", sheet("001;[[007]];007;contains;", 'b;[[1,000]];"1,000";contains;'))
    suite.accept(*server.flags())
    suite.write("tests.csv", sheet("1;[[007]];7;contains;seen", 'b;[[1,000]];"1";contains;'))
    assert 'row 4, column expected: "007" became "7"' in suite("run", *server.flags()).err
    blocked = suite("regress", code=1).out
    assert "spreadsheet damage in 3 cells" in blocked and "removed" not in blocked.lower()
    damage = [(4, "id", "001", "1"), (4, "expected", "007", "7"), (6, "expected", "1,000", "1")]
    assert cells(suite("check", "--json", *server.flags(), code=1).json["damage"]) == damage

    report = suite("check", "--repair", "--json", *server.flags()).json
    assert (cells(report["repaired"]), report["damage"], report["unprotected"]) == (damage, [], [])
    assert (suite / "tests.csv").read_bytes().decode() == sheet(
        "'001;[[007]];'007;contains;seen", 'b;[[1,000]];"\'1,000";contains;'
    )
    suite("run", *server.flags())
    suite("regress")


def test_real_edits_are_kept_beside_damage(suite):
    header = HEADER + ",expected_2,assertion_type_2"
    suite.sheet("01,one,007,contains,x,ok", "02,two,1.10,contains,x,ok", header=header)
    suite.accept()
    suite.sheet(
        "3,new,5,contains,x,ok",
        "2,two again,1.2,contains,x,ok",
        "1,one,ok,contains,x,ok,7,contains",
        header=header,
    )
    suite("check", "--repair")
    assert suite.read("tests.csv").splitlines()[1:] == [
        "3,new,5,contains,x,ok",
        "'02,two again,1.2,contains,x,ok",
        "'01,one,ok,contains,x,ok,'007,contains",
    ]


def test_what_was_plainly_meant_is_an_edit(suite):
    header = HEADER.replace("fake_reply", "reply")
    rows = ["a,q,'007,contains,x,7", 'b,q,"1,000",contains,x,1', "c,q,1,contains,x,1.10"]
    suite.sheet(*rows, "04,gone,x,contains,x,x", header=header)
    suite.accept("--model", "column:reply")
    rows = ["a,q,'7,contains,x,7", "b,q,1000,number,x,1", "c,q,1,contains,x,1.1"]
    suite.sheet(*rows, "4,another,y,contains,x,y", header=header)
    assert "damage" not in suite("run", "--model", "column:reply").text
    verdict = suite("regress", "--json", code=1).json
    assert (verdict["damage"], verdict["edited"], verdict["removed"]) == ([], ["a", "b"], ["04"])


def test_damage_that_makes_the_sheet_invalid_is_repaired(suite):
    rows = [
        "1.10,q,b,contains,x,b,1",
        "1.1,q,a,contains,x,a,1.5",
        "c,q,1.10,number,x,1.10,1",
        "d,q,সময়,regex,x,সময়,1",
    ]
    suite.sheet(*rows, header=HEADER + ",points")
    suite.accept()
    text = suite.read("tests.csv").replace("1.10,q", "1.1,q").replace("1.10", "01.paź")
    suite.write("tests.csv", text.replace("1.5", "01.maj").replace("সময়", "???").encode("cp1250"))
    assert "check --repair" in suite("run", "--encoding", "cp1250", code=2).err
    done = suite("check", "--repair", "--encoding", "cp1250")
    assert "Restored and protected 6 cells" in done.out and "now UTF-8" in done.err
    suite("run")
    suite("regress")


def test_check_lists_unprotected_values_and_protects_them_when_asked(suite):
    suite.sheet("a,=1+1,007,contains,x,42,1.10", "b,q,'007,contains,x,x,", header=HEADER + ",note")
    assert suite("check", "--json").json["unprotected"] == [
        {"row": 2, "column": "input", "value": "=1+1"},
        {"row": 2, "column": "expected", "value": "007"},
    ]
    assert 'row 2, column expected: "007"' in suite("check").out
    assert "no baseline.json" in suite("check", "--repair", code=2).err
    suite("check", "--protect")
    assert "a,'=1+1,'007,contains,x,42,1.10\n" in suite.read("tests.csv")


TYPED = [
    *("007", "1.10", "1,000", "+48601234567", "12345678901234567890", "=SUM(A1)", "3/4/2026"),
    *("9:05", "50%", "true", "NA", "-5", "Łódź", "সময় লাগবে", 'two "quoted"\nlines; really'),
]


def through_libreoffice(suite, names, locale, language, separators):
    """Opens files and saves them with no edits. Gives the cells that it wrote in each."""
    opened, written = map(ord, separators)
    command = [
        require(shutil.which("soffice"), "LibreOffice"),
        f"-env:UserInstallation={(suite.path.parent / 'profile').as_uri()}",
        "--headless",
        f"--infilter=CSV:{opened},34,76,1,,{language},false,true",
        *("--convert-to", f"csv:Text - txt - csv (StarCalc):{written},34,76,1,,0,false,true,true"),
        *("--outdir", suite / "saved", *(suite / name for name in names)),
    ]
    env = environment(LC_ALL=f"{locale}.UTF-8")
    subprocess.run(command, env=env, check=True, capture_output=True, timeout=300)
    for name in names:
        (suite / "saved" / (suite / name).name).replace(suite / name)
    return [rows_of(suite / name, separators[1]) for name in names]


def rows_of(path, separator):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


@pytest.mark.parametrize(
    ("locale", "language", "sep"), [("en_US", 1033, ","), ("pl_PL", 1045, ";")]
)
def test_a_round_trip_through_libreoffice(suite, locale, language, sep):
    suite.write("evalsheet.toml", f'results_separator = "{sep}"\n')
    suite.sheet(*([f"{n:03}", f"q{n}", v, "exact_match", "x", v] for n, v in enumerate(TYPED, 1)))
    typed = rows_of(suite / "tests.csv", ",")
    suite.accept()

    [saved] = through_libreoffice(suite, ["tests.csv"], locale, language, "," + sep)
    changed = [
        (number, column, old, new)
        for number, (before, after) in enumerate(zip(typed, saved, strict=True), 1)
        for column, old, new in zip(typed[0], before, after, strict=True)
        if old != new
    ]
    assert (4, "expected", "1,000", "1" if language == 1045 else "1000") in changed
    assert "spreadsheet damage" in suite("run").err
    assert cells(suite("regress", "--json", code=1).json["damage"]) == changed

    suite("check", "--repair")
    suite("run")
    suite("regress")
    repaired = rows_of(suite / "tests.csv", sep)
    both = ["tests.csv", "results/results.csv"]
    sheet, results = through_libreoffice(suite, both, locale, language, sep + sep)
    assert sheet == repaired
    assert results[6][:6] == ["6", "pass", "x", "exact_match", "'=SUM(A1)", "'=SUM(A1)"]
