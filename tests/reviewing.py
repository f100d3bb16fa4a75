"""Rows and steps that the tests of review.csv and of the review page share."""

import csv

HOSTILE = [
    "=1+1",
    "@SUM(A1)",
    "007",
    "1/2",
    "'quoted",
    'say "hi", then\nstop',
    "TRUE",
    "-x",
    "שלום",
]


def unscored(name, reply):
    return [name, f"Question {name}", "", "review", "typical", reply]


def checked(name, reply, expected="yes", kind="contains"):
    return [name, f"Question {name}", expected, kind, "typical", reply]


def rows_of(suite, name):
    with (suite / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def by_id(suite, name="tests.csv"):
    return {row["id"]: row for row in rows_of(suite, name)}


def fill_in(suite, encoding="utf-8", delimiter=",", **marks):
    """Exports the review, and saves it with these cells by id, as a spreadsheet would."""
    suite("review", "--force")
    rows = by_id(suite, "review.csv")
    columns = [*next(iter(rows.values()))]
    for name, cells in marks.items():
        rows[name] = rows.get(name, {"id": name}) | cells
    with (suite / "review.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows.values())


def apply(suite, *flags, code=0):
    return suite("review", "--apply", "review.csv", "--json", *flags, code=code).json


def judge_flags(server):
    return ["--judge", "chat:judge", "--judge-base-url", server.url]
