"""`evalsheet import` of a log: conversations, filters, samples and duplicates."""

import csv
import json
import random
import tracemalloc

import pytest

from evalsheet.errors import InputError
from evalsheet.tools.importing import json_stream
from evalsheet.tools.importing.selection import Mapping, Selection
from evalsheet.tools.importing.sources import read_source


def sheet(suite):
    with (suite / "tests.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_log(suite, records):
    suite.write("log.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def text(words, kind="text"):
    return {"type": kind, "text": words}


ASK, HELP, LAST, REPLY = "Hi", "Hello.\nHow can I help?", "=Where is A-1?", "-In Oslo."
START = [says("user", ASK), says("assistant", HELP)]
FORMS = {
    "OpenAI": [
        says("system", "Be brief."),
        *START,
        says("user", [text(LAST)]),
        says("assistant", None, tool_calls=[{"id": "1", "function": {"name": "find"}}]),
        says("tool", "Oslo", tool_call_id="1"),
        says("assistant", REPLY),
    ],
    "Anthropic": [
        says("user", [text(ASK)]),
        says("assistant", [{"type": "thinking", "thinking": "Hm."}, text(HELP)]),
        says("user", LAST),
        says("assistant", [text("I will look."), {"type": "tool_use", "name": "find"}]),
        says("user", [{"type": "tool_result", "content": [text("Oslo")]}]),
        says("assistant", [text(REPLY)]),
    ],
    "Responses": [
        *START,
        says("user", [text(LAST, "input_text")], type="message"),
        {"type": "function_call", "name": "find"},
        {"type": "function_call_output", "output": "Oslo"},
        says("assistant", [text(REPLY, "output_text")]),
    ],
    "odd ones": [
        *START,
        says("critic", "Hm."),
        says("User", LAST),
        {"role": "assistant"},
        says("ai", REPLY),
    ],
    "ShareGPT": [
        {"from": role, "value": words}
        for role, words in zip(["human", "gpt"] * 2, [ASK, HELP, LAST, REPLY], strict=True)
    ],
    "turns": [{"user": ASK, "assistant": HELP}, {"user": LAST, "assistant": REPLY}],
    "pairs": [[ASK, HELP], [LAST, REPLY]],
    "labelled": [f"User: {ASK}", f"AI: {HELP}", f"User: {LAST}", f"AI: {REPLY}"],
    "JSON in a cell": json.dumps([*START, says("user", LAST), says("assistant", REPLY)]),
    "pandas' cell": repr([*START, says("user", LAST), says("assistant", REPLY)]),
}


def test_every_form_of_a_conversation_gives_the_same_row(suite):
    write_log(suite, [{"form": form, "messages": messages} for form, messages in FORMS.items()])
    done = suite("import", "log.jsonl", "--keep-duplicates")
    wanted = {
        "input": "'" + LAST,
        "eval_history": f"User: {ASK}\nAssistant: {HELP}",
        "expected": "",
        "assertion_type": "review",
        "note_logged_reply": "'" + REPLY,
    }
    rows = sheet(suite)
    assert {r["form"]: {c: r[c] for c in wanted} for r in rows} == dict.fromkeys(FORMS, wanted)
    assert rows[0]["note_system"] == "Be brief." and "line 3: tool calls" in done.err
    assert f"Dropped {len(FORMS) - 1} duplicates" in suite("import", "log.jsonl", "--force").out
    assert len(sheet(suite)) == 1


def test_a_request_log_keeps_its_other_fields_and_no_credential(suite):
    def logged(*messages):
        request = {"headers": {"X-Api-Key": "sk-live"}, "model": "m", "messages": messages}
        return {"request": request, "cut": "half \ud83d", "seconds": float("nan")}

    picture = says("user", [text("What is this?"), {"type": "image", "source": {"data": "AAAA"}}])
    reply = says("assistant", [text("Yes")])
    write_log(
        suite,
        [logged(says("user", "One?"), reply), {"event": "ping"}, logged(), logged(picture)],
    )
    report = suite("import", "log.jsonl", "--input", "request.messages", "--json").json
    assert (report["cases"], report["no_input"], report["skipped"]) == (2, 2, 1)
    assert "eval_files" in report["not_imported"][0]["why"]
    assert sheet(suite)[0]["request"] == '{"headers": {"X-Api-Key": "[secret]"}, "model": "m"}'

    flags = "--input", "request.messages[0].content", "--expected", "request.messages.-1"
    suite("import", "log.jsonl", *flags, "--force", "--where", "request.model=m")
    assert (sheet(suite)[0]["input"], sheet(suite)[0]["expected"]) == ("One?", "Yes")
    assert sheet(suite)[-1]["expected"] == ""  # its last message is the user's


def test_a_sample_is_of_the_distinct_records_that_match_in_any_order(suite):
    records = [
        {"at": n, "input": f"Q{n % 100}", "meta": {"stars": n % 4, "tags": ["a", "b"], "ok": True}}
        for n in range(300)
    ]

    def sample(*flags):
        write_log(suite, records)
        where = ["meta.stars=0", "meta.stars=1.0", "meta.tags=b", "meta.ok=TRUE"]
        flags += tuple(f"--where={condition}" for condition in where)
        report = suite("import", "log.jsonl", "--force", "--json", *flags).json
        assert (report["read"], report["filtered_out"], report["duplicates"]) == (300, 150, 100)
        return {row["id"]: int(row["input"][1:]) for row in sheet(suite)}

    ten = sample("--sample=10")
    assert len(ten) == 10 and {n % 4 for n in ten.values()} == {0, 1}
    records.reverse()
    assert ten.items() < sample("--sample=20").items()
    assert sample("--sample=10", "--seed=1") != ten


def test_in_a_data_set_only_a_whole_row_is_a_duplicate(suite):
    rows = [{"input": "Who?", "expected": "Ann", "text": text} for text in ("a", "b", "a ")]
    write_log(suite, rows)
    assert suite("import", "log.jsonl", "--json").json["duplicates"] == 1
    assert [row["text"] for row in sheet(suite)] == ["a", "b"]


def test_the_answers_column_is_not_taken_as_the_input(suite):
    suite.write("d.csv", "question,answer\nWhy?,Because it is much longer\n")
    assert "--expected answer" in suite("import", "d.csv").err
    assert (sheet(suite)[0]["input"], sheet(suite)[0]["expected"]) == ("Why?", "")


def test_messages_that_an_export_cut_short_are_not_asked_as_text(suite):
    write_log(suite, [{"input": json.dumps(START)[:-3]}])
    assert "cut short or not JSON" in suite("import", "log.jsonl").out
    assert sheet(suite)[0]["skip"]


def layouts(records):
    return {
        "lines.jsonl": "\n".join(map(json.dumps, records)),
        "list.json": json.dumps(records, indent=1),
        "wrapped.json": json.dumps({"ids": [1, 2], "data": records, "more": False}),
    }


def test_json_is_read_alike_wherever_a_chunk_ends(tmp_path, monkeypatch):
    draw = random.Random(0)
    parts = [-1.5e-30, 12345, True, None, 'é😀\n"\\', [], {"a": [{}]}, float("-inf")]
    records = [
        {"input": "x" * draw.randrange(40), "v": draw.choices(parts, k=9)} for _ in range(30)
    ]
    monkeypatch.setattr(json_stream, "_SMALL_CHARS", 10)
    for name, content in layouts(records).items():
        path = tmp_path / name
        for chunk in range(1, 60, 3):
            monkeypatch.setattr(json_stream, "_CHUNK_CHARS", chunk)
            path.write_text(content)
            assert [r for _, r in json_stream.read_json(path, ["input"], "utf-8")] == records
            path.write_text(
                content[: draw.randrange(len(content) // 2, len(content))].rstrip("}\n")
            )
            with pytest.raises(InputError, match="cut short"):
                list(json_stream.read_json(path, ["input"], "utf-8"))


def test_a_sample_does_not_hold_the_file_in_memory(tmp_path):
    records = [{"input": f"{n} " + "word " * 4000} for n in range(1000)]
    table = "input\n" + "\n".join(record["input"] for record in records)
    for name, content in {**layouts(records), "table.csv": table}.items():
        (tmp_path / name).write_text(content)
        tracemalloc.start()
        try:
            source = read_source(
                tmp_path / name, ["input"], "utf-8", Mapping(), Selection(sample=5)
            )
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert (len(source.records), source.tally.read) == (5, 1000)
        assert peak < len(content) / 2, name


def rows_from(suite, record, *flags):
    suite.write("log.jsonl", json.dumps(record) + "\n")
    suite("import", "log.jsonl", *flags)
    with (suite / "tests.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


SAID = [("user", "Hi"), ("assistant", "Hello"), ("user", "Open today?")]
PLAIN = [{"role": role, "content": text} for role, text in SAID]
SPAN = [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in SAID]
GEMINI = [{"role": role.replace("assistant", "model"), "parts": [{"text": t}]} for role, t in SAID]


@pytest.mark.parametrize(
    ("record", "path"),
    [
        ({"gen_ai.input.messages": SPAN}, "gen_ai.input.messages"),
        ({"tags": {"gen_ai.input.messages": json.dumps(SPAN)}}, "tags.gen_ai.input.messages"),
        ({"contents": GEMINI}, "contents"),
        ({"request": {"contents": GEMINI}}, "request"),
        ({"messages": json.dumps(json.dumps(PLAIN))}, "messages"),
    ],
)
def test_spans_gemini_and_twice_encoded_messages_are_conversations(suite, record, path):
    [row] = rows_from(suite, record, "--input", path)
    assert (row["input"], row["eval_history"]) == ("Open today?", "User: Hi\nAssistant: Hello")
    assert "skip" not in row


@pytest.mark.parametrize("asked", [PLAIN, "Open today?"])
@pytest.mark.parametrize("output", ["Yes", {"role": "assistant", "content": "Yes"}])
def test_langfuses_output_is_the_logged_reply(suite, asked, output):
    [row] = rows_from(suite, {"projectId": "p", "input": asked, "output": output})
    assert (row["input"], row["note_logged_reply"]) == ("Open today?", "Yes")


def test_a_list_of_questions_becomes_a_chain_of_rows(suite):
    record = {"question_id": 81, "turns": ["2 + 2?", "Double it."], "reference": ["4", "8"]}
    flags = ("--input", "turns", "--id", "question_id", "--expected", "reference")
    rows = rows_from(suite, record, *flags)
    assert [(row["id"], row["input"], row["expected"], row["eval_after"]) for row in rows] == [
        ("81-turn-1", "2 + 2?", "4", ""),
        ("81-turn-2", "Double it.", "8", "81-turn-1"),
    ]


def test_append_adds_only_new_questions_and_keeps_the_sheets_bytes(suite):
    old = b'id;input;expected;assertion_type\r\nmine;"Hi";Hi;contains'
    suite.write("tests.csv", old)
    suite.write("new.csv", "input,expected\nHi,Hello\n007,007\n")
    for added in (1, 0):
        report = suite("import", "new.csv", "--append", "--json").json
        assert (report["cases"], report["already_there"]) == (added, 2 - added)
        assert (suite / "tests.csv").read_bytes().startswith(old + b"\r\ncase-")
    assert "2/2" in suite("run", "--model", "column:input").text
    assert "only one" in suite("import", "new.csv", "--append", "--force", code=2).err


def test_append_adds_a_column_to_the_header_alone(suite):
    suite.sheet("mine,Yo,Yo,contains", header="id,input,expected,assertion_type")
    mine, new = rows_from(suite, {"messages": PLAIN}, "--append")
    assert "\nmine,Yo,Yo,contains\n" in suite.read("tests.csv")
    assert (mine["id"], new["eval_history"]) == ("mine", "User: Hi\nAssistant: Hello")
